"""What a package's code refers to, read without running it: the project's modules, other libraries, and files."""

import ast
import posixpath
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from notebook_tools.packages.archive import leads_outside
from notebook_tools.publishing.outside_names import imported_paths, variable_uses
from notebook_tools.publishing.syntax import Function, dotted, imported_name, text_of
from notebook_tools.store.entry import Entry

_OPENERS = ("open", "read", "load", "connect")


class Mention(NamedTuple):
    """Text that may be a path. `how` is "project" for `project_path`, "joined" to a folder, or "opened" as it is."""

    text: str
    how: str
    line: int


class PackedCode:
    """A Python module of a project, or the source that an entry holds. `label` names it in messages."""

    def __init__(self, label: str, text: str | bytes, path: str | None = None) -> None:
        self.label, self.path = label, path
        self.text, self.tree = "", ast.Module([], [])
        self.problem: str | None = None
        try:
            self.text = text if isinstance(text, str) else decode_source(text)
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(self.text)
        except SyntaxError as error:
            self.problem = f"{label}, line {error.lineno or 1}: {error.msg}. Correct it."
        except (ValueError, RecursionError) as error:
            self.problem = f"{label} cannot be read as Python ({type(error).__name__}). Save it as UTF-8 text."

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return list(ast.walk(self.tree))

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.path or ".").parent

    @cached_property
    def imports(self) -> list[str]:
        """The dotted names that it may import. A relative import is spelt from the project's root."""
        return self._imported_by(self.nodes)

    @cached_property
    def certain_imports(self) -> list[str]:
        """The imports at its top level, without which it cannot load."""
        return self._imported_by(self.tree.body)

    def _imported_by(self, nodes: Iterable[ast.AST]) -> list[str]:
        names: list[str] = []
        for node in nodes:
            names += map(self._absolute, imported_paths(node))
            if isinstance(node, ast.Call) and _called(node) == "import_module":
                names += [text for argument in node.args[:1] if (text := text_of(argument))]
        return names

    def _absolute(self, name: str) -> str:
        level = len(name) - len(name.lstrip("."))
        above = self.folder.parts[: len(self.folder.parts) - level + 1] if level else ()
        return ".".join([*above, name[level:]])

    @cached_property
    def variables(self) -> list[str]:
        """The environment variables that it reads by name."""
        return sorted({use.name for use in variable_uses(self.nodes) if use.name and not use.is_set})

    @cached_property
    def mentions(self) -> list[Mention]:
        """The fixed part of each path that it builds or opens."""
        searched = set(self._about_sys_path)
        return self._mentions_in([node for node in self.nodes if node not in searched])

    @cached_property
    def search_folders(self) -> list[PurePosixPath]:
        """The folders of the project that it may put on `sys.path`."""
        paths = (path for mention in self._mentions_in(self._about_sys_path) for path in self.places(mention))
        return list(map(PurePosixPath, paths))

    def places(self, mention: Mention) -> list[str]:
        """Where in the project a mention may lead, the likeliest first."""
        starts = [self.folder, *self.folder.parents] if mention.how == "joined" else [PurePosixPath()]
        paths = (posixpath.normpath(start / mention.text) for start in starts)
        return [path for path in paths if path != "." and not leads_outside(path)]

    @cached_property
    def _about_sys_path(self) -> list[ast.AST]:
        if "sys.path" not in self.text:
            return []
        uses = (node for node in self.nodes if isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.Compare))
        about = (node for node in uses if any(dotted(part) == ["sys", "path"] for part in ast.walk(node)))
        return [part for node in about for part in ast.walk(node)]

    def _mentions_in(self, nodes: list[ast.AST]) -> list[Mention]:
        inner = {node.left for node in nodes if isinstance(node, ast.BinOp) and _is_division(node)}
        found = (self._mention(node) for node in nodes if isinstance(node, ast.Call | ast.BinOp) and node not in inner)
        return [mention for mention in found if mention]

    def _mention(self, node: ast.Call | ast.BinOp) -> Mention | None:
        parts = _parts(node)
        if not parts:
            return None
        if _called(parts[0]) == "project_path" and isinstance(parts[0], ast.Call):
            start = [keyword.value for keyword in parts[0].keywords if text_of(keyword.value) != "."]
            given = [inner for part in parts[0].args for inner in _parts(self._constant(part), False)]
            if not any(map(_starts_with_text, given[:1])):
                return None
            how, parts = "project", [*start, *given, *parts[1:]]
        elif _starts_with_text(parts[0]):
            how = "opened"
        else:
            how, base, parts = "joined", parts[0], parts[1:]
            if not any(map(_starts_with_text, parts[:1])) or not _names_in(base) & self._anchors:
                return None
        text = "/".join(_fixed_names(parts))
        return Mention(text, how, node.lineno) if text else None

    def _constant(self, node: ast.expr) -> ast.expr:
        """For the name of a global that is assigned text, that text."""
        assigned = (each for each in self.tree.body if isinstance(each, ast.Assign) and text_of(each.value))
        return next((each.value for each in assigned if dotted(each.targets[0]) == dotted(node) != []), node)

    @cached_property
    def _anchors(self) -> set[str]:
        """The names that may stand for a place in the project, as against a folder that a caller gives."""
        anchors, sources = {"__file__", "project_path", "files"}, []
        for node in self.nodes:
            if isinstance(node, ast.ImportFrom) and (node.level or node.module not in sys.stdlib_module_names):
                anchors.update(map(imported_name, node.names))
            elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                sources.append(({name for target in targets for name in dotted(target)[-1:]}, _names_in(node.value)))
            elif isinstance(node, Function) and isinstance(node.body[-1], ast.Return):
                sources.append(({node.name}, _names_in(node.body[-1])))
        while more := {name for names, used in sources if used & anchors for name in names} - anchors:
            anchors |= more
        return anchors

    @cached_property
    def links(self) -> str:
        """What its imports mean, as assignments, so that names can be followed from one module's text to the next."""
        aliases = [node for node in self.nodes if isinstance(node, ast.alias) and node.name != "*"]
        imported = set(map(imported_name, aliases))
        paths = (dotted(node) for node in self.nodes if isinstance(node, ast.Attribute))
        pairs = {(path[0], path[-1]) for path in paths if path and path[0] in imported}
        pairs |= {(alias.asname, alias.name) for alias in aliases if alias.asname}
        return "".join(f"{name} = {meaning}\n" for name, meaning in sorted(pairs))


class Project:
    """The Python files under `root`, each read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._modules: dict[str, PackedCode] = {}
        self._searched: list[PurePosixPath] = []
        self._found: dict[tuple[PurePosixPath, str], list[str]] = {}

    def module(self, path: str) -> PackedCode:
        """The module at a relative path. One that cannot be read has a `problem`."""
        if path not in self._modules:
            try:
                self._modules[path] = PackedCode(path, (self.root / path).read_bytes(), path)
            except OSError as error:
                self._modules[path] = PackedCode(path, "", path)
                self._modules[path].problem = f"{path} cannot be read: {error.strerror}."
        return self._modules[path]

    def reached_from(self, codes: Iterable[PackedCode], *, certain: bool = False) -> list[PackedCode]:
        """These, and the project's modules that they import, directly or not."""
        reached = list(dict.fromkeys(codes))
        seen = set(reached)
        for code in reached:
            self._search(code.search_folders)
            own_package = [".".join(code.folder.parts)] if code.folder.parts else []
            names = [*own_package, *(code.certain_imports if certain else code.imports)]
            paths = [path for name in names for path in self._files_of(code.folder, name)]
            for module in map(self.module, paths):
                if module not in seen:
                    seen.add(module)
                    reached.append(module)
        return reached

    def has(self, importer: PackedCode, name: str) -> bool:
        """Whether a dotted name is, or lies in, a module of the project."""
        return bool(self._files_of(importer.folder, name))

    def libraries_of(self, code: PackedCode) -> list[str]:
        """The top-level names that it cannot load without, the project's, Python's and ours apart."""
        names = code.certain_imports
        local = {name.partition(".")[0] for name in names if self.has(code, name)}
        tops = {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"", "notebook_tools"}
        return sorted(tops - local)

    def code_of(self, entry: Entry) -> PackedCode:
        """The code that loading a tool starts with."""
        if entry.module is None:
            return PackedCode(f"the source of {entry.name}", entry.source or "")
        if is_project_file(entry):
            return self.module(entry.module)
        return PackedCode(f"the entry of {entry.name}", f"import {entry.module}")

    def _search(self, folders: Iterable[PurePosixPath]) -> None:
        if new := [folder for folder in folders if folder not in self._searched]:
            self._searched += new
            self._found.clear()

    def _files_of(self, folder: PurePosixPath, name: str) -> list[str]:
        """The files that importing `name` runs, found from `folder`, one above it, or one that is searched."""
        if (folder, name) not in self._found:
            parts = [part for part in name.split(".") if part.isidentifier()]
            starts = dict.fromkeys([folder, *folder.parents, *self._searched])
            stems = [start.joinpath(*parts[: end + 1]) for start in starts for end in range(len(parts))]
            paths = (path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py"))
            self._found[folder, name] = [path for path in paths if (self.root / path).is_file()]
        return self._found[folder, name]


def is_project_file(entry: Entry) -> bool:
    """Whether an entry's code is a file of the project, and not its own source or an installed module."""
    return (entry.module or "").endswith(".py")


def _is_division(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _parts(node: ast.expr, outermost: bool = True) -> list[ast.expr]:
    """What a path is joined from: `HERE`, `"data"` and `name`, however `HERE / "data" / name` is spelt."""
    called = _called(node)
    if isinstance(node, ast.BinOp) and _is_division(node):
        return [*_parts(node.left, False), node.right]
    if isinstance(node, ast.Call):
        if called in ("joinpath", "with_name") and isinstance(node.func, ast.Attribute):
            return [node.func.value, *node.args]
        if called == "Path" or dotted(node.func)[-2:] in (["path", "join"], ["join"]):
            return node.args
        if outermost and called.startswith(_OPENERS):
            return [argument for argument in node.args[:1] if _starts_with_text(argument)]
    return [node] if called == "project_path" or not outermost else []


def _names_in(node: ast.AST) -> set[str]:
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)} - {""}


def _starts_with_text(node: ast.expr) -> bool:
    return text_of(node.values[0] if isinstance(node, ast.JoinedStr) and node.values else node) is not None


def _fixed_names(parts: list[ast.expr]) -> Iterator[str]:
    """Of `"data" / f"{year}.csv"`, that is `data`."""
    for part in parts:
        if (text := text_of(part)) is None:
            if isinstance(part, ast.JoinedStr) and _starts_with_text(part):
                yield (text_of(part.values[0]) or "").rpartition("/")[0]
            return
        yield text
