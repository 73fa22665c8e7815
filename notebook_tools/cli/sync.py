"""`notebook-tools sync`: make this environment one in which the published tools run."""

import argparse
import sys

from notebook_tools.cli.common import add_registry_option, note, print_text
from notebook_tools.cli.selection import registry_file
from notebook_tools.core.errors import ToolError
from notebook_tools.packages.requirements import is_met, needed_by
from notebook_tools.publishing.saved import SavedValues
from notebook_tools.store.project import environment_of
from notebook_tools.workers.environments import build, install_here
from notebook_tools.workers.runtime_names import environment_for


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("--check", action="store_true", help="install nothing, and fail if something is missing")
    add_registry_option(parser)


def run(args: argparse.Namespace) -> int:
    """Install the requirements, build the runtimes, and say what else the tools lack. It removes nothing."""
    file = registry_file(args.registry)
    entries = list(file.entries.values())
    needed = needed_by(entries, note)
    if missing := [text for text in needed if not is_met(text)]:
        if args.check:
            raise ToolError(f"Not installed: {', '.join(missing)}. Run `notebook-tools sync`.")
        note(f"Installing {', '.join(missing)} into {sys.prefix}")
        install_here(needed)
    for entry in () if args.check else entries:
        if entry.runtime and (environment := environment_for(entry.runtime, file.root, entry.requirements)):
            build(environment)
    for entry in entries:
        for argument in entry.inject:
            if argument.env and not environment_of(file.root)(argument.env):
                note(f"warning: {entry.name} needs the {argument.describe()}. Set it, or put it in .env.")
    if problems := dict.fromkeys(
        problem for entry in entries for problem in SavedValues(file.root, [entry]).problems()
    ):
        raise ToolError("\n".join(problems))
    print_text("This environment has what the published tools need.")
    return 0
