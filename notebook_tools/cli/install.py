"""`notebook-tools install`."""

import argparse
import sys

from notebook_tools.cli.common import add_json_option, print_json, print_text
from notebook_tools.core.errors import ToolError
from notebook_tools.core.plain_text import printable_lines
from notebook_tools.packages.installing import Release
from notebook_tools.packages.summary import summary, summary_text


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("archive", metavar="ARCHIVE", help="a .toolpack file")
    parser.add_argument("--confirm-deps", action="store_true", help="accept the package's dependencies")
    parser.add_argument("--dry-run", action="store_true", help="check it and show what it brings, but do not install")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Show what the package brings, then install it."""
    try:
        _install(args)
    except ToolError as error:  # the message may quote untrusted text from the archive
        raise ToolError(printable_lines(str(error))) from None
    return 0


def _install(args: argparse.Namespace) -> None:
    release = Release.open(args.archive)
    brings, folder = summary(release), None
    if not args.json:
        print_text(summary_text(brings))
        sys.stdout.flush()
    try:
        if not args.dry_run:
            folder = str(release.install(confirm_deps=args.confirm_deps).root)
    finally:
        if args.json:
            print_json(brings | {"installed": folder is not None, "folder": folder})
    if folder and not args.json:
        print_text(f"Installed {brings['name']} {brings['version']}.")
