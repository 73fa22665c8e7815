"""`notebook-tools token`: make, list and revoke the tokens that tell a server who is calling."""

import argparse
import json
import time
from pathlib import Path

from notebook_tools.cli.common import add_claim_option, add_registry_option, claims_of, note, print_table, print_text
from notebook_tools.core.errors import ToolError
from notebook_tools.store.project import state_dir
from notebook_tools.store.registry_file import registry_path
from notebook_tools.store.tokens import Token, create_token, read_tokens, revoke_tokens, tokens_path


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("action", nargs="?", choices=("create", "list", "revoke"), default="list")
    parser.add_argument("name", metavar="NAME", nargs="?", help="the person; to revoke one token alone, its id")
    add_claim_option(parser)
    parser.add_argument("--days", type=float, help="how long a new token lasts (default: until it is revoked)")
    parser.add_argument("--tokens", metavar="FILE", type=Path, help="the file (default: .notebook-tools/tokens.json)")
    add_registry_option(parser)


def run(args: argparse.Namespace) -> int:
    """Create, list or revoke tokens. A running server rereads the file, so a change holds from its next request."""
    root = registry_path(args.registry).parent
    path = args.tokens or tokens_path(root)
    if args.action == "list":
        if tokens := read_tokens(path):
            print_table(("ID", "PERSON", "CREATED", "EXPIRES", "CLAIMS"), map(_row, tokens))
        else:
            note("There are no tokens.")
        return 0
    if args.name is None:
        raise ToolError(f"Name the person: notebook-tools token {args.action} ada")
    if args.days is not None and not 0 < args.days < 1e6:
        raise ToolError("--days takes a number above 0.")
    if not args.tokens:
        state_dir(root)
    if args.action == "revoke":
        count = revoke_tokens(path, args.name)
        note(f"Revoked {count} token{'s' * (count != 1)}.")
    else:
        print_text(create_token(path, args.name, claims_of(args), args.days))
        note(f"Give this to {args.name} now; only its hash is kept. From now on `serve --http` needs a token.")
    return 0


def _row(token: Token) -> tuple[str, ...]:
    claims = json.dumps(token.claims) if token.claims else ""
    return token.id, token.person, _day(token.created), _day(token.expires), claims


def _day(seconds: int | None) -> str:
    return "never" if seconds is None else time.strftime("%Y-%m-%d", time.localtime(seconds))
