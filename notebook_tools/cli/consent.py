"""`notebook-tools consent`: list or revoke the calls that were approved with "always"."""

import argparse
from dataclasses import asdict

from notebook_tools.cli.common import add_json_option, note, print_json, print_table
from notebook_tools.core.errors import ToolError
from notebook_tools.store.consents import StoredConsent, consents, revoke_consents
from notebook_tools.store.project import project_root


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "revoke"), default="list", help="default: list")
    parser.add_argument("agent", nargs="?", help="only this agent's")
    parser.add_argument("tool", nargs="?", help="only for this tool")
    parser.add_argument("--all", action="store_true", help="revoke those of every agent")
    parser.add_argument("--everywhere", action="store_true", help="in all projects, not only this one")
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    project = str(project_root())

    def chosen(consent: StoredConsent) -> bool:
        here = args.everywhere or consent.project == project
        return here and args.agent in (None, consent.agent) and args.tool in (None, consent.tool)

    if args.action == "list":
        found = list(filter(chosen, consents()))
    elif args.agent is None and not args.all:
        raise ToolError("Say what to revoke: `consent revoke AGENT [TOOL]`, or `consent revoke --all`.")
    elif not (found := revoke_consents(chosen)) and args.agent is not None:
        raise ToolError("No standing approval matches. `notebook-tools consent` lists them, by agent and tool.")
    if args.json:
        print_json([asdict(consent) for consent in found])
    elif not found:
        note(f"There are no standing approvals{'' if args.everywhere else f' in {project}'}.")
    else:
        print_table(("AGENT", "TOOL", "GIVEN", "PROJECT"), [(c.agent, c.tool, c.given, c.project) for c in found])
        if args.action == "revoke":
            note(f"Revoked {len(found)}. You will be asked again.")
    return 0
