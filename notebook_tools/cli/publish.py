"""`notebook-tools publish`."""

import argparse
from pathlib import Path

from notebook_tools.cli.common import add_json_option, add_registry_option, note, print_json, print_text
from notebook_tools.core.errors import ToolError
from notebook_tools.jupyter.headless import EntryChange, PublishOptions, publish_notebook
from notebook_tools.publishing.publish import refresh
from notebook_tools.publishing.report import shown_path
from notebook_tools.publishing.status import entry_diff


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("notebooks", metavar="NOTEBOOK", nargs="*", type=Path, help="the notebooks to run")
    parser.add_argument("--all", action="store_true", help="also publish the tools that it only defines")
    parser.add_argument("--check", action="store_true", help="write nothing; fail if the registry is out of date")
    parser.add_argument("--replace", action="store_true", help="take the place of other notebooks' tools")
    parser.add_argument("--kernel", metavar="NAME", help="a Jupyter kernel (default: this Python)")
    parser.add_argument("--timeout", metavar="SECONDS", type=int, help="the limit for one cell (default: none)")
    parser.add_argument("--refresh", action="store_true", help="store the schemas of sources edited in the registry")
    add_registry_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Run each notebook in a kernel of its own, and say what changed."""
    if not args.notebooks and not args.refresh:
        raise ToolError("Name a notebook to run: notebook-tools publish NOTEBOOK.ipynb")
    changes = [EntryChange(*change) for change in refresh(args.registry, write=not args.check)] if args.refresh else []
    for notebook in args.notebooks:
        how = PublishOptions(args.registry, args.all, args.check, args.replace, args.kernel, args.timeout)
        changes += publish_notebook(notebook, how, progress=note)
    if args.json:
        print_json(
            [{"name": c.name, "status": c.status, "version": c.version, "registry": str(c.registry)} for c in changes]
        )
    else:
        print_text("\n".join(_describe(change, args.check) for change in changes) or "Every schema is up to date.")
    out_of_date = args.check and any(change.status != "unchanged" for change in changes)
    if out_of_date:
        note("The registry is out of date. Run this command without --check.")
    return int(out_of_date)


def _describe(change: EntryChange, check: bool) -> str:
    place = shown_path(change.registry)
    if check and change.status != "unchanged":
        diff = entry_diff(change.before, change.after) if change.status == "changed" else ""
        return f"{change.name}: would be {change.status} in {place}\n{diff}".rstrip()
    return f"{change.name}: {change.status}, version {change.version}, in {place}"
