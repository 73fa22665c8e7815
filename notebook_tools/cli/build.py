"""`notebook-tools build`."""

import argparse

from notebook_tools.cli.common import add_json_option, note, print_json, print_text
from notebook_tools.core.sizes import size_text
from notebook_tools.packages.building import BuildError, Built, build

_MAX_LISTED = 40


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("folder", metavar="DIR", nargs="?", help="the package's folder (default: the project's)")
    parser.add_argument("-o", "--output", metavar="PATH", help="a folder or a .toolpack file (default: here)")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Build the archive and print its path. The list of its contents goes to stderr."""
    try:
        built = build(args.folder, args.output)
    except BuildError as error:
        if args.json:
            print_json({"archive": None, "problems": error.problems})
        raise
    if args.json:
        package = {"archive": str(built.path), "name": built.package.name, "version": built.package.version}
        print_json(package | {key: getattr(built, key) for key in ("tools", "files", "left_out", "notes")})
    else:
        _report(built)
        print_text(str(built.path))
    return 0


def _report(built: Built) -> None:
    note(f"Packed {built.package.name} {built.package.version}:")
    for name, size in list(built.files.items())[:_MAX_LISTED]:
        note(f"  {name} ({size_text(size)})")
    if len(built.files) > _MAX_LISTED:
        note(f"  and {len(built.files) - _MAX_LISTED} more, which --json lists")
    if built.left_out:
        names = ", ".join(built.left_out[:_MAX_LISTED])
        if len(built.left_out) > _MAX_LISTED:
            names += ", ..."
        note(f"Left out: {names} (to pack more, name it in `include` under [package])")
    for text in built.notes:
        note(f"note: {text}")
