"""`notebook-tools unpublish`."""

import argparse

from notebook_tools.cli.common import add_registry_option, print_text
from notebook_tools.publishing.publish import unpublish


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("names", metavar="NAME", nargs="+", help="the tools to remove")
    add_registry_option(parser)


def run(args: argparse.Namespace) -> int:
    """Remove the tools, or none if one of them is not there."""
    unpublish(args.names, args.registry)
    print_text(f"Removed {', '.join(dict.fromkeys(args.names))}.")
    return 0
