"""`notebook-tools describe`."""

import argparse

from notebook_tools.cli.common import add_json_option, note, print_json, print_text, stdout_to_stderr
from notebook_tools.packages.describing import describe


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("folder", metavar="DIR", nargs="?", help="the package's folder (default: the project's)")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the entries are out of date")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print what became of each entry."""
    with stdout_to_stderr():
        states = describe(args.folder, check=args.check)
    out_of_date = any(state != "unchanged" for state in states.values())
    if args.json:
        print_json(states)
    elif states:
        for name, state in states.items():
            is_pending = args.check and state != "unchanged"
            print_text(f"{name}: to be {state}" if is_pending else f"{name}: {state}")
    else:
        note("No module under tools/ defines a tool. Put a function there under @tool.")
    if args.check and out_of_date:
        note("The entries are out of date. Run `notebook-tools describe`.")
    return int(args.check and out_of_date)
