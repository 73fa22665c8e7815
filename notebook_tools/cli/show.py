"""`notebook-tools show`."""

import argparse
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from notebook_tools.cli.common import add_json_option, add_registry_option, note, print_json, print_text
from notebook_tools.cli.selection import find_tool
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.publishing.saved import described, warnings_about
from notebook_tools.store.entry import Entry

_FACTS = (
    *("action", "notebook", "module", "runtime", "requirements", "variables", "permissions", "timeout", "rate_limit"),
    "concurrency",
    *("init", "freeze", "recompute"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("name", metavar="NAME", help="the tool")
    add_registry_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print what is stored about a tool. A stale schema is left out, with the reason."""
    tool = find_tool(args.name, args.registry)
    entry, blockers = tool.entry, tool.definition.blockers
    shown = entry.to_table() | {"description": entry.description, "parameters": None}
    for key in ("parameters", "output_schema", "input_schema", "examples"):
        if key in shown:
            shown[key] = None if blockers else entry.json(key)
    if entry.source is not None:
        shown["source"] = mask_source(entry.source)  # it may have been edited by hand
    if args.json:
        print_json(shown)
    else:
        print_text("\n\n".join(filter(None, _sections(entry, shown))))
    for warning in (*blockers, *warnings_about(entry, tool.root)):
        note(f"warning: tool {entry.name!r}: {warning}")
    return 0


def _sections(entry: Entry, shown: dict[str, Any]) -> Iterator[str]:
    yield f"{entry.name} (version {entry.version})"
    yield entry.description
    facts = {
        key: ", ".join(shown[key]) if isinstance(shown[key], tuple) else shown[key] for key in _FACTS if key in shown
    }
    yield "\n".join(f"{key}: {value}" for key, value in facts.items())
    parts = {
        "What the model sees": shown["parameters"] and json.dumps(shown["parameters"], indent=2, ensure_ascii=False),
        "Examples": "\n".join(json.dumps(example, ensure_ascii=False) for example in shown.get("examples") or ()),
        "Hidden arguments": "\n".join(f"{injection.name}: {injection.describe()}" for injection in entry.inject),
        "Saved values": "\n".join(described(entry.saved)),
        "Files that it was made from": "\n".join(
            f"{each.name} (a snapshot)" if each.snapshot else each.name for each in entry.files
        ),
        "Source": shown.get("source", "").strip("\n"),
    }
    yield from (f"{title}:\n{textwrap.indent(text, '  ')}" for title, text in parts.items() if text)
