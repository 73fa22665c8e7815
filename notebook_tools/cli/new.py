"""`notebook-tools new`."""

import argparse
import shlex

from notebook_tools.cli.common import print_text
from notebook_tools.packages.scaffold import new


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("name", metavar="NAME", help="the package's name, and the folder to make")


def run(args: argparse.Namespace) -> int:
    """Write the folder, and say what comes next."""
    folder = new(args.name)
    files = [folder / "tools.toml", *folder.glob("tools/*.py"), *folder.glob("tests/*.py")]
    print_text(f"Made the package {folder.name} in {folder}:")
    print_text("\n".join(f"  {file.relative_to(folder).as_posix()}" for file in files))
    place = shlex.quote(args.name)
    print_text(f"Write your tools, then run `notebook-tools describe {place}` and `notebook-tools build {place}`.")
    return 0
