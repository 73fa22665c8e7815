"""`notebook-tools call`."""

import argparse
import json
import mimetypes
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.cli.common import (
    act_as_asked,
    add_identity_options,
    add_json_option,
    add_registry_option,
    note,
    print_json,
    print_text,
    stdout_to_stderr,
)
from notebook_tools.cli.selection import find_tool
from notebook_tools.core.context import progress_listener
from notebook_tools.core.errors import ToolError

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
    add_identity_options(parser)
    parser.add_argument(
        "--images", metavar="FOLDER", type=Path, default=Path(), help="where to save images (default: here)"
    )
    add_registry_option(parser)
    add_json_option(parser)


def _injected(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as ARG=VALUE")
    return name, value


def _injected_value(tool: "Tool", name: str, text: str) -> Any:
    from notebook_tools.core.hidden_values import typed_value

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
    act_as_asked(args)
    if sys.stderr.isatty():
        progress_listener.set(lambda report: note(str(report)))
    with stdout_to_stderr():
        result = tool.invoke(arguments, {name: _injected_value(tool, name, text) for name, text in args.inject} or None)
    if args.json:
        print_json(_as_json(result))
    else:
        print_text(_with_images_saved(result, args.images / tool.name))
    if result.error and result.error.traceback:
        note(result.error.traceback + (f"\nThe tool is from {tool.entry.notebook}." if tool.entry.notebook else ""))
    if advice := result.advice.removeprefix(result.error.message if result.error else "").strip():
        note(advice)
    return 0 if result.ok else 1


def _with_images_saved(result: "ToolResult", stem: Path) -> str:
    """Save the result's images, and return its text with their paths. No file is overwritten."""
    text = result.text
    for number, image in enumerate(result.images, 1):
        suffix = mimetypes.guess_extension(image.mime_type) or ".img"
        file = next(path for n in count(1) if not (path := Path(f"{stem}-{n}{suffix}")).exists())
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(image.data)
        except OSError as error:
            raise ToolError(f"Could not save {file}: {error.strerror}. Give another folder with --images.") from None
        text = text.replace(f"[image {number}]", f"[image {number}, saved as {file}]")
    return text


def _as_json(result: "ToolResult") -> dict[str, Any]:
    return {
        "ok": result.ok,
        "value": result.value,
        "text": result.text,
        "images": [{"mime_type": image.mime_type, "data": image.base64} for image in result.images],
        "error": result.error and {"code": result.error.code, "message": result.error.message},
    }
