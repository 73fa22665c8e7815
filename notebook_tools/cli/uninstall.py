"""`notebook-tools uninstall`."""

import argparse

from notebook_tools.cli.common import note, print_text
from notebook_tools.packages.installing import uninstall
from notebook_tools.store.installed import installed_packages


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("name", metavar="NAME", help="the package")


def run(args: argparse.Namespace) -> int:
    """Remove the package, and name the agents that relied on it."""
    uninstall(args.name)
    print_text(f"Uninstalled {args.name}.")
    for package in installed_packages():
        for agent in package.manifest.agents.values():
            if any((grant.kind, grant.owner) == ("pkg", args.name) for grant in agent.access):
                note(f"note: The agent {agent.id!r} of {package.name} uses it, and will not run until it is back.")
    return 0
