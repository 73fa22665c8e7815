"""Finding file names in the author's code, and anchoring them: wrapping them in `project_path(...)`.

They are relative to the notebook's folder, and the tool will run somewhere else. A name is anchored in the call that
uses it, so it does not matter how the name was built.
"""

from __future__ import annotations

import ast
import glob
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from notebook_tools.publishing.literals import inside, quoted
from notebook_tools.publishing.modules import MISSING, is_library, lookup
from notebook_tools.publishing.slicing.effects import READER, is_in_memory
from notebook_tools.publishing.slicing.history import listing_of
from notebook_tools.publishing.syntax import Function, argument, called_name, dotted, local_names, text_of, words

Edit = tuple[int, int, str]

_TAKES_A_FILE = re.compile(
    r"""(\w+\.)*(read|scan|to|write|sink)_(csv|excel|feather|fwf|hdf|ipc|ndjson|parquet|pickle|table)
      | (\w+\.)*(savefig|loadtxt|genfromtxt|savetxt|imread|ZipFile|ExcelFile|to_json|write_json|FileHandler)
      | open | (io|gzip|bz2|lzma|codecs|shelve|tarfile|Image)\.open | c3\.File
      | (np|numpy)\.(load|savez?) | joblib\.load
      | (sqlite3|duckdb)\.connect | (\w+\.)*create_engine | (dotenv\.)?(load_dotenv|dotenv_values)
      | (os\.)?path\.(exists|isfile|isdir|getsize|getmtime|abspath|realpath) | shutil\.rmtree
      | os\.(listdir|scandir|walk|makedirs|mkdir|remove|unlink|stat)""",
    re.VERBOSE,
).fullmatch
_TAKES_TWO_FILES = re.compile(r"os\.(rename|replace)|shutil\.(copy\w*|move)").fullmatch
_PATH_KEYWORDS = words("file path filepath_or_buffer path_or_buf fname source database dotenv_path url io")
_PATH_METHODS = words("""
    read_text read_bytes write_text write_bytes iterdir glob rglob is_file is_dir exists mkdir unlink touch open stat
    resolve absolute
""")
_ONLY_TEXT = words(
    "builtins posixpath ntpath genericpath re json logging textwrap string urllib hashlib notebook_tools"
)
_QUOTED_FILE = re.compile(r"'([^'\n]+\.\w+)'")


class Paths:
    """Reads and rewrites the file names of a notebook that ran in the working directory, in the project at `root`."""

    def __init__(self, root: Path, live: Mapping[str, Any]) -> None:
        self._root, self._live = root, live
        self.folder = inside(Path.cwd(), root) or Path.cwd().as_posix()
        """Where the notebook ran, as seen from the root."""

    def files_in(self, calls: Iterable[ast.Call]) -> set[Path]:
        """The files that these calls name, as far as their text and the live variables tell."""
        given = (part for call in calls for part in [*call.args, *(k.value for k in call.keywords), call.func])
        texts = [
            self._text(getattr(part, "value", part) if isinstance(part, ast.Attribute) else part) for part in given
        ]
        names = [name for text, is_whole in texts if is_whole for name in (text, *_QUOTED_FILE.findall(text))]
        found = (file for name in names if _may_be_path(name) for file in glob.glob(name) or [name])
        return {Path(os.path.abspath(file)) for file in found if os.path.isfile(file)}

    def anchored(self, statement: str) -> str:
        """The statement with `project_path` around each file name, so that it means the same from any folder."""
        listing = listing_of(statement)
        nodes = list(ast.walk(listing.tree))
        formatted = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
        formatted -= {node for node in nodes if isinstance(node, ast.JoinedStr)}  # only the whole has a true position
        prose = {node.value for node in nodes if isinstance(node, ast.Expr)}
        local = {name for node in nodes if isinstance(node, Function | ast.Lambda) for name in local_names(node)}
        rewriter = _PathRewriter(self, statement, local)
        for node in nodes:
            if isinstance(node, ast.Call) and node not in formatted:
                rewriter.call(node)
            elif isinstance(node, ast.Constant | ast.Name) and node not in formatted and node not in prose:
                rewriter.leaf(node)
        return listing.edited(rewriter.edits) if rewriter.edits else statement

    def expression(self, path: str) -> str | None:
        """The `project_path(...)` call that gives a path; None if the path is outside the project."""
        relative = inside(Path(path), self._root)
        return None if relative is None else f"project_path({quoted(relative)})"

    def _text(self, node: ast.AST | None, local: Iterable[str] = ()) -> tuple[str, bool]:
        """The known start of an expression's string value, and whether that is the whole string."""
        match node:
            case ast.Constant(str(text)):
                return text, True
            case ast.Name(name) if name not in local and isinstance(self._live.get(name), str | Path):
                return str(self._live[name])[:100_000], True
            case ast.FormattedValue(value):
                return self._text(value, local)
            case ast.JoinedStr(parts):
                return self._joined(parts, "", local)
            case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
                return self._joined([left, right], "/" if isinstance(operator, ast.Div) else "", local)
            case ast.Call(function, parts) if parts and dotted(function)[-1:] in (["Path"], ["join"], ["str"]):
                return self._joined(parts, "/", local)
            case ast.Call(ast.Name("project_path"), [ast.Constant(str(text))], []):
                return str(self._root / text), True
        return "", False

    def _joined(self, parts: Iterable[ast.expr], separator: str, local: Iterable[str]) -> tuple[str, bool]:
        texts = []
        for part in parts:
            text, is_whole = self._text(part, local)
            texts.append(text)
            if not is_whole:
                return separator.join(texts), False
        return separator.join(texts), True


class _PathRewriter:
    """Collects the edits that anchor the file names of one statement, outer expressions first."""

    def __init__(self, paths: Paths, statement: str, local: set[str]) -> None:
        self.edits: list[Edit] = []
        self._paths, self._listing, self._local = paths, listing_of(statement), local
        self._live, self._root = paths._live, paths._root
        self._replaced: set[ast.AST] = set()

    def call(self, call: ast.Call) -> None:
        """Anchor the file names that a call takes, or the working directory that it implies."""
        name, path = called_name(call), ".".join(dotted(call.func)) or f"result.{called_name(call)}"
        callee = MISSING if dotted(call.func)[:1] in ([each] for each in self._local) else lookup(call.func, self._live)
        module = getattr(callee, "__module__", None) or ""
        first, here = argument(call, 0, *_PATH_KEYWORDS), self._paths.expression(".")
        if call in self._replaced or (callee is not MISSING and module and not is_library(module)):
            return
        if name == "project_path":
            self._replaced.update(call.args)
        elif name in ("getcwd", "cwd") and here:
            self._replace(call, here if name == "cwd" else f"str({here})")
        elif name in ("listdir", "scandir", "load_dotenv") and first is None:
            self._add_argument(call, self._dotenv() if name == "load_dotenv" else here)
        elif module == "glob" and name.endswith("glob") and argument(call, None, "root_dir") is None:
            self._add_argument(call, here and f"root_dir={here}")
        elif name == "Path" and first is not None:
            self._path_constructor(call, first)
        elif _TAKES_TWO_FILES(path) or path == "joblib.dump":
            for part in call.args[1:2] if name == "dump" else call.args[:2]:
                self._anchor(part)
        elif _TAKES_A_FILE(path) and first is not None:
            self._anchor(first)
        elif name in _PATH_METHODS and isinstance(call.func, ast.Attribute) and callee is MISSING:
            self._receiver(call.func.value)
        elif READER(name) or (callee is not MISSING and module.partition(".")[0] not in _ONLY_TEXT):
            for part in [*call.args, *(keyword.value for keyword in call.keywords)]:
                if self._is_in_project(part, is_sure=bool(READER(name))):
                    self._anchor(part, as_text=True)

    def leaf(self, node: ast.Constant | ast.Name) -> None:
        """Anchor an absolute path inside the project, a script's `__file__`, or a file that an SQL string reads."""
        is_file = isinstance(node, ast.Name) and node.id == "__file__"
        text = str(self._live.get("__file__", "")) if is_file else text_of(node) or ""
        if node in self._replaced or not text:
            return
        if os.path.isabs(text) and _may_be_path(text) and self._root != self._root.parent:
            expression = self._paths.expression(text)
            slash = ' + "/"' if text.endswith("/") else ""
            self._replace(node, expression and f"str({expression}){slash}")
        for file in set(_QUOTED_FILE.findall(text)) if re.search(r"(?i)\bfrom\b", text) else ():
            if glob.glob(file) and (relative := inside(Path(file), self._root)) and "'" not in relative:
                end = self._listing.span(node)[1]
                self.edits.append((end, end, f""".replace("'{file}'", f"'{{project_path('{relative}')}}'")"""))

    def _is_in_project(self, node: ast.expr, *, is_sure: bool) -> bool:
        """Whether an expression names an existing path of the project. With `is_sure`, it need not look like a path."""
        text, is_whole = self._paths._text(node, self._local)
        place = text if is_whole else os.path.dirname(text)
        looks_like_one = "/" in text or "." in text or (is_sure and is_whole)
        is_there = _may_be_path(place) and place.strip("./") != "" and os.path.exists(place)
        return looks_like_one and is_there and inside(Path(place), self._root) is not None

    def _path_constructor(self, call: ast.Call, first: ast.expr) -> None:
        text = text_of(first)
        if text is not None and len(call.args) == 1 and _may_be_path(text) and os.path.exists(text):
            self._replace(call, self._paths.expression(text))
        elif self._is_in_project(first, is_sure=True):
            self._anchor(first)

    def _receiver(self, node: ast.expr) -> None:
        """Anchor the object of a call such as `x.read_text()`, if it may be a `Path`."""
        held = MISSING if dotted(node)[:1] in ([each] for each in self._local) else lookup(node, self._live)
        if (held is MISSING and dotted(node) != ["self"]) or isinstance(held, Path):
            self._anchor(node)

    def _anchor(self, node: ast.expr, *, as_text: bool = False) -> None:
        """Wrap an expression in `project_path`, unless it is a URL or needs no anchor. `as_text` keeps it a `str`."""
        text, is_whole = self._paths._text(node, self._local)
        is_url = "://" in text and not text.startswith(("sqlite", "duckdb"))
        if is_url or (is_whole and is_in_memory(text)) or text.startswith("~") or self._is_anchored(node):
            return
        if isinstance(node, ast.Constant) and "://" not in text:
            expression = self._paths.expression(text) if _may_be_path(text) and not text.startswith("file:") else None
            if expression or os.path.isabs(text) or not _may_be_path(text):
                self._replace(node, f"str({expression})" if expression and as_text else expression)
                return
        if not os.path.isabs(text) and not isinstance(node, ast.Starred):
            start, end = self._listing.span(node)
            self.edits += [(start, start, "project_path("), (end, end, f", start={quoted(self._paths.folder)})")]

    def _is_anchored(self, node: ast.expr) -> bool:
        """Whether the expression starts from a path that is anchored where it is made, or is no path at all."""
        while isinstance(node, ast.BinOp):
            node = node.left
        if isinstance(node, ast.Call):
            is_made = called_name(node) == "Path" and node.args and self._is_in_project(node.args[0], is_sure=True)
            return bool(is_made) or called_name(node).endswith(("project_path", "IO", "open", "cwd", "home", "dotenv"))
        held = self._live.get(node.id) if isinstance(node, ast.Name) and node.id not in self._local else None
        return isinstance(held, Path) and held.is_absolute()

    def _dotenv(self) -> str | None:
        found = sys.modules["dotenv"].find_dotenv(usecwd=True) if "dotenv" in sys.modules else ""
        return (found and self._paths.expression(found)) or 'project_path(".env")'

    def _add_argument(self, call: ast.Call, text: str | None) -> None:
        if text and call.args:
            end = self._listing.span(call.args[-1])[1]
            self.edits.append((end, end, f", {text}"))
        elif text:
            start = self._listing.text.index("(", self._listing.span(call.func)[1]) + 1
            self.edits.append((start, start, f"{text}, " if call.keywords else text))

    def _replace(self, node: ast.expr, text: str | None) -> None:
        if text:
            self._replaced.update(ast.walk(node))
            self.edits.append((*self._listing.span(node), text))


def _may_be_path(text: str) -> bool:
    return 0 < len(text) < 1000 and text.isprintable()


def is_project_file(name: str, root: Path) -> bool:
    """Whether the text names a file or folder that exists inside the project."""
    is_there = _may_be_path(name) and name.strip("./") != "" and os.path.exists(name)
    return is_there and inside(Path(name), root) is not None
