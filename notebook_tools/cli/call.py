"""`notebook-tools call`."""

import argparse
import json
import sys
from typing import TYPE_CHECKING, Any

from notebook_tools.cli.common import (
    add_json_option,
    add_registry_option,
    note,
    print_json,
    print_text,
    stdout_to_stderr,
)
from notebook_tools.cli.selection import find_tool

if TYPE_CHECKING:
    from notebook_tools.core.results import ToolResult


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("name", metavar="NAME", help="the tool")
    parser.add_argument("arguments", metavar="JSON", nargs="?", default="", help="its arguments, or - to read stdin")
    parser.add_argument(
        "--inject",
        metavar="ARG=VALUE",
        type=_injected,
        action="append",
        default=[],
        help="a value for a hidden argument: JSON, or else text",
    )
    add_registry_option(parser)
    add_json_option(parser)


def _injected(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as ARG=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def run(args: argparse.Namespace) -> int:
    """Print the result's text. What the tool itself prints goes to stderr."""
    tool = find_tool(args.name, args.registry)
    arguments = args.arguments
    if arguments == "-":
        arguments = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with stdout_to_stderr():
        result = tool.invoke(arguments, dict(args.inject) or None)
    if args.json:
        print_json(_as_json(result))
    else:
        print_text(result.text)
    if advice := result.advice.removeprefix(result.error.message if result.error else "").strip():
        note(advice)
    return 0 if result.ok else 1


def _as_json(result: "ToolResult") -> dict[str, Any]:
    return {
        "ok": result.ok,
        "value": result.value,
        "text": result.text,
        "images": [{"mime_type": image.mime_type, "data": image.base64} for image in result.images],
        "error": result.error and {"code": result.error.code, "message": result.error.message},
    }
