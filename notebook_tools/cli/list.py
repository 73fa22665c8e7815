"""`notebook-tools list`."""

import argparse
from typing import Any

from notebook_tools.cli.common import add_json_option, add_registry_option, note, print_json, print_table
from notebook_tools.cli.selection import registry_file
from notebook_tools.core.plain_text import opening
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import installed_packages

_LONGEST_SUMMARY = 80


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add_registry_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print a line for each tool."""
    file = registry_file(args.registry)
    rows = [_row(entry, None) for entry in file.entries.values()]
    if args.registry is None:
        rows += [
            _row(entry, package.name) for package in installed_packages() for entry in package.file.entries.values()
        ]
    if args.json:
        print_json(rows)
    elif rows:
        print_table(("NAME", "VERSION", "ACTION", "DESCRIPTION"), map(_line, rows))
    else:
        note(f"No tools are published in {file.path}. Call publish() on one in a notebook.")
    return 0


def _row(entry: Entry, package: str | None) -> dict[str, Any]:
    keys = ("name", "version", "description", "action", "runtime", "notebook", "module")
    return {key: getattr(entry, key) for key in keys} | {"package": package}


def _line(row: dict[str, Any]) -> tuple[str, ...]:
    name = f"pkg:{row['package']}/{row['name']}" if row["package"] else row["name"]
    return name, str(row["version"]), row["action"] or "-", opening(row["description"], _LONGEST_SUMMARY)
