"""Options and output that the commands share."""

import argparse
import atexit
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from notebook_tools.core.identity import act_as
from notebook_tools.core.plain_text import columns


def add_registry_option(parser: argparse.ArgumentParser) -> None:
    """Add `--registry PATH`; `args.registry` is None for the project's own."""
    parser.add_argument("--registry", metavar="PATH", help="a tools.toml or its folder (default: the project's)")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    """Add `--json`."""
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def add_identity_options(parser: argparse.ArgumentParser) -> None:
    """Add `--as NAME` and `--claim`, for tools that need to know who is calling."""
    parser.add_argument("--as", dest="person", metavar="NAME", help="call on behalf of this person")
    add_claim_option(parser)


def add_claim_option(parser: argparse.ArgumentParser) -> None:
    """Add `--claim NAME=VALUE`, which `claims_of` reads."""
    text = "something more about the person, such as email=ada@example.com; repeat a name to give it a list"
    parser.add_argument("--claim", metavar="NAME=VALUE", type=_claim, action="append", default=[], help=text)


def _claim(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not (name and value) or name == "sub":
        raise argparse.ArgumentTypeError("write it as NAME=VALUE, with a name other than sub")
    return name, value


def claims_of(args: argparse.Namespace) -> dict[str, str | list[str]]:
    """The claims given with `--claim`. A name that is repeated gets a list."""
    lists = {name: [value for key, value in args.claim if key == name] for name, _ in args.claim}
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


def act_as_asked(args: argparse.Namespace) -> None:
    """Make later calls on behalf of the person that `--as` and `--claim` describe."""
    act_as(args.person, **claims_of(args))


def print_text(text: str) -> None:
    """Print as UTF-8 whatever the locale, since tools and their results hold any character."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    print(text)


def print_json(value: object) -> None:
    """Print indented JSON."""
    print_text(json.dumps(value, indent=2, ensure_ascii=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print rows in aligned columns."""
    print_text("\n".join(columns([header, *rows])))


def note(message: str) -> None:
    """Tell the person something, on stderr so that stdout holds only the result."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Send all that is printed in the block to stderr, also by C libraries and child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
        atexit.register(os.dup2, 2, 1)  # for the block's own exit handlers, and what C has buffered until then
