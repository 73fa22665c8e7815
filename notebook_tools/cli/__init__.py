"""The `notebook-tools` command.

Each command is a module of this package with `configure(parser)` and `run(args) -> int`. Only the one that is asked
for is imported, so that a command starts as quickly as its own job allows. Once imported, the module `list`
hides the built-in of that name in this file.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from notebook_tools.core.errors import ToolError

PROGRAM = "notebook-tools"
COMMANDS = {
    "lab": "Open JupyterLab",
    "list": "List the published tools",
    "show": "Show a tool's schema, hidden arguments and source",
    "call": "Call a tool as a model would",
    "publish": "Run a notebook and publish its tools",
    "unpublish": "Remove tools from the registry",
    "prune": "Delete the saved values that no published tool uses",
    "export": "Print the tools in a provider's format, as a notebook or module, or for deployment",
    "serve": "Serve the tools over MCP and plain HTTP",
    "token": "Make, list or revoke the tokens that tell a server who is calling",
    "sync": "Install what the published tools need",
    "chat": "Talk to a model that has the published tools",
    "test": "Run the project's evaluators and examples",
    "scan": "Rate the risk of Python or shell code without running it",
    "new": "Start a package of tools",
    "describe": "Write a package's entries from its modules",
    "build": "Build a package's archive",
    "install": "Install a package",
    "uninstall": "Remove an installed package",
    "run": "Run a declared agent",
    "consent": "List or revoke standing approvals",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 0 for success, 1 for a failure and 2 for a usage mistake."""
    arguments = sys.argv[1:] if argv is None else argv
    if not arguments or arguments[0] not in COMMANDS:
        return _overview(arguments)
    try:
        status = _run(arguments[0], arguments[1:])
        sys.stdout.flush()
    except ToolError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader left early, as `head` does. Without this, Python fails again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status


def _run(name: str, arguments: Sequence[str]) -> int:
    command = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(prog=f"{PROGRAM} {name}", description=f"{COMMANDS[name]}.", allow_abbrev=False)
    command.configure(parser)
    if getattr(command, "PASSES_ARGUMENTS_ON", False):
        args, passed_on = parser.parse_known_args(arguments)
        args.passed_on = passed_on
    else:
        args = parser.parse_intermixed_args(arguments)
    return int(command.run(args))


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(PROGRAM, version("notebook-agent-tools"))
        parser.exit()


def _overview(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Publish tools from notebooks, and run them anywhere.",
        epilog=f"`{PROGRAM} COMMAND --help` gives a command's options.",
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(arguments)
    parser.print_help()
    return 0
