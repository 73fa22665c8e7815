"""Say how risky Python or shell code looks, without running it."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from notebook_tools.cli.common import add_json_option, print_json, print_text
from notebook_tools.core.errors import ToolError
from notebook_tools.safety import Rules, scan
from notebook_tools.safety.scanner import declared_language

_LANGUAGES = {".py": "python", ".ipy": "python", ".sh": "bash", ".bash": "bash"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="scripts or notebooks; - is standard input")
    parser.add_argument("-c", "--code", help="scan this text")
    parser.add_argument(
        "-l", "--language", choices=("python", "bash"), help="default: by the file's name or first line"
    )
    parser.add_argument("--rules", metavar="PATH", help="rules to add (default: the project's safety.toml)")
    add_json_option(parser)
    parser.epilog = "Exits with 1 if any of the code requires approval or is dangerous."


def run(args: argparse.Namespace) -> int:
    rules = Rules.load(args.rules) if args.rules else None
    reports = [(source, scan(code, language, rules=rules)) for source, code, language in _inputs(args)]
    if args.json:
        print_json([{"source": source, **report.to_json()} for source, report in reports])
    else:
        for source, report in reports:
            lines = [f"{source}: {report.level} (score {report.score})", *(f"  {f}" for f in report.findings)]
            print_text("\n".join(lines))
    return int(any(report.stopped for _, report in reports))


def _inputs(args: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    """Each piece of code, with where it is from and its language."""
    if args.code is not None:
        yield "code", args.code, args.language or _language("the code", args.code)
    elif not args.files and sys.stdin.isatty():
        raise ToolError("Give a file to scan, or text with --code.")
    for file in args.files or (["-"] if args.code is None else []):
        text = _read(file)
        if file.endswith(".ipynb"):
            yield from _cells(file, text)
        else:
            source = "standard input" if file == "-" else file
            yield source, text, args.language or _LANGUAGES.get(Path(file).suffix) or _language(source, text)


def _read(file: str) -> str:
    try:
        return (sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise ToolError(f"Cannot read {file}: {error.strerror}. Give a file, or text with --code.") from None
    except UnicodeDecodeError:
        raise ToolError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _language(source: str, text: str) -> str:
    if (language := declared_language(text)) and language != "other":
        return language
    raise ToolError(f"Cannot tell the language of {source}. Add --language python or --language bash.")


def _cells(file: str, text: str) -> list[tuple[str, str, str]]:
    try:
        cells = enumerate(json.loads(text)["cells"], 1)
        return [
            (f"{file}, cell {n}", "".join(cell["source"]), "python") for n, cell in cells if cell["cell_type"] == "code"
        ]
    except (ValueError, KeyError, TypeError):
        raise ToolError(f"{file} is not a Jupyter notebook. Save it again from Jupyter.") from None
