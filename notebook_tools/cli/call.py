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
    from notebook_tools.tools.tool import Tool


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
        help="a value for a hidden argument, read as its type; with no type, JSON or else text",
    )
    add_registry_option(parser)
    add_json_option(parser)


def _injected(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as ARG=VALUE")
    return name, value


def _value(tool: "Tool", name: str, text: str) -> Any:
    from notebook_tools.core.supply import typed_value

    parameter = tool.implementation.inputs.parameters.get(name)
    if parameter is not None and parameter.annotation is not Any:
        is_quoted = len(text) > 1 and text[0] == text[-1] == '"'
        return typed_value(parameter, str(_as_json_or_text(text)) if is_quoted else text)
    return _as_json_or_text(text)


def _as_json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def run(args: argparse.Namespace) -> int:
    """Print the result's text. What the tool itself prints goes to stderr."""
    tool = find_tool(args.name, args.registry)
    arguments = args.arguments
    if arguments == "-":
        arguments = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    with stdout_to_stderr():
        result = tool.invoke(arguments, {name: _value(tool, name, text) for name, text in args.inject} or None)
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
