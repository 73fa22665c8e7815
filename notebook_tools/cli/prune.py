"""`notebook-tools prune`."""

import argparse

from notebook_tools.cli.common import add_registry_option, print_text
from notebook_tools.cli.selection import registry_file
from notebook_tools.core.sizes import size_text
from notebook_tools.publishing.saved import unused_files
from notebook_tools.store.project import DATA_NAME


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("--dry-run", action="store_true", help="list them, but delete nothing")
    add_registry_option(parser)
    parser.epilog = "Earlier commits and other branches may still use them, and would then have to be published again."


def run(args: argparse.Namespace) -> int:
    """Delete the unused saved values, and print a line for each."""
    files = unused_files(registry_file(args.registry))
    for file in files:
        size = size_text(file.stat().st_size)
        if not args.dry_run:
            file.unlink()
        print_text(f"{'Would delete' if args.dry_run else 'Deleted'} {DATA_NAME}/{file.name} ({size}).")
    if not files:
        print_text("Every saved value is in use.")
    return 0
