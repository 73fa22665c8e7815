"""`notebook-tools export`."""

import argparse
import json
import warnings
from pathlib import Path

from notebook_tools.cli.common import add_registry_option, note, print_text
from notebook_tools.cli.selection import chosen_tools, registry_file
from notebook_tools.core.errors import ToolError
from notebook_tools.interop.providers import FRAMEWORKS, TARGETS
from notebook_tools.store.atomic import write_atomic
from notebook_tools.tools.toolset import Toolset

_AS_CODE = ("notebook", "python", "requirements", "dockerfile")


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("names", metavar="NAME", nargs="*", help="the tools (default: all)")
    parser.add_argument("--to", required=True, metavar="TARGET", help=", ".join([*TARGETS, *_AS_CODE]))
    parser.add_argument("--strict", action="store_true", help="for the provider's strict mode")
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help="write this file (default: stdout)")
    add_registry_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print or write the export."""
    if args.to in FRAMEWORKS:
        raise ToolError(f"{args.to} takes live objects. In Python, use Registry.open().export({args.to!r}).")
    if args.to not in (*TARGETS, *_AS_CODE):
        raise ToolError(f"There is no target {args.to!r}. The targets are: {', '.join([*TARGETS, *_AS_CODE])}.")
    text = _as_code(args) if args.to in _AS_CODE else _as_json(args)
    if args.output:
        write_atomic(args.output, text + "\n")
    else:
        print_text(text)
    return 0


def _as_json(args: argparse.Namespace) -> str:
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        exported = Toolset(chosen_tools(args.names, args.registry)).export(args.to, strict=args.strict)
    for warning in caught:
        note(f"warning: {warning.message}")
    return json.dumps(exported, indent=2, ensure_ascii=False)


def _as_code(args: argparse.Namespace) -> str:
    from notebook_tools.jupyter.notebook_files import notebook_for, stored_entry
    from notebook_tools.publishing.export.module_export import module_for

    if args.strict:
        raise ToolError(f"--strict is for a provider's format, not for {args.to}.")
    file = registry_file(args.registry)
    entries = [stored_entry(name, file) for name in dict.fromkeys(args.names or file.entries)]
    if args.to in ("requirements", "dockerfile"):
        from notebook_tools.packages import deployment

        if args.to == "dockerfile" and args.names:
            raise ToolError("An image holds the whole registry. To serve only some tools, add --only to its CMD.")
        return (
            deployment.requirements_text(entries, note)
            if args.to == "requirements"
            else deployment.dockerfile(file, note)
        )
    return (notebook_for(entries) if args.to == "notebook" else module_for(entries, file.root)).rstrip("\n")
