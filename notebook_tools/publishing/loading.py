"""From an entry back to a live tool."""

from __future__ import annotations
import __future__

import ast
import contextvars
import functools
import hashlib
import inspect
import itertools
import linecache
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from notebook_tools.core.definition import Spec
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.extras import HOW_TO_INSTALL
from notebook_tools.core.loops import finish
from notebook_tools.core.modules import parse_source, run_problem
from notebook_tools.publishing import project_modules
from notebook_tools.publishing.entries import check_schema, code_of, spec_of
from notebook_tools.publishing.making import make_tool
from notebook_tools.publishing.modules import PUBLISHED, file_text, project_imports
from notebook_tools.publishing.saved import SavedValueError, SavedValues
from notebook_tools.publishing.sharing import Key, Merged, group_of, keyed
from notebook_tools.publishing.support import ROOT, SAVED
from notebook_tools.publishing.syntax import source_lines
from notebook_tools.store.entry import Entry
from notebook_tools.tools import catalogue
from notebook_tools.tools.tool import Tool

Watcher = Callable[[str, Mapping[str, Any]], AbstractContextManager[object]]
"""Called with each statement's text and globals. The statement then runs inside the context manager that it returns."""

_SETS_A_CONTEXT = re.compile(r"[gs]etcontext\(|set_printoptions\(|seterr\(").search
_READS_A_PICKLE = re.compile(r"\bload\(|read_pickle\(").search
_main_fallbacks: list[dict[str, Any]] = []


class Loader:
    """Loads the tools of one project. Those of one set-up share their objects, as they did in the notebook.

    Args:
        entries: The registry's entries, among which are the tools that share a module.
        saved: Saved values that are not in `tools.data/`: their bytes or their path, by name.
    """

    def __init__(
        self,
        root: Path,
        entries: Iterable[Entry] = (),
        saved: Mapping[str, bytes | str] | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self.root, self.entries, self.saved = root, list(entries), dict(saved or {})
        self._watcher = watcher
        self._modules: dict[object, _GroupModule] = {}

    def group_of(self, entry: Entry) -> tuple[Entry, ...]:
        """The tools that are loaded into one module with this one."""
        return group_of(entry, self.entries)

    def load(self, entry: Entry, spec: Spec | None = None, *, compare: bool = True) -> Tool:
        """Run a stored tool's code in this process, whatever runtime it names. The tool does not become a draft.

        Args:
            spec: Its options, in place of the entry's.
            compare: Refuse code whose schema is not the stored one.
        """
        module = self._module_for(entry)
        with module.lock, catalogue.paused(), project_modules.importing_from(self.root, self._folders(entry)):
            project_modules.lend_variables(self.root, entry.variables)
            with chdir(self.root / entry.folder) if entry.folder else nullcontext():
                namespace = module.run(entry)
            tool = make_tool(entry, spec or spec_of(entry, self.root), namespace, module.made)
        for made in [tool, *namespace.values()] if entry.source is not None else [tool]:
            if Tool in type(made).__mro__ and "_tool_state" in vars(made):
                made._tool_state.folder = str(self.root)  # whose `.env` it reads
        if module.settings or entry.variables or re.search(r"(?m)^\s+(import|from) ", entry.source or ""):
            code = tool.implementation
            code.function = _within(functools.partial(self._as_loaded, entry, module.settings), code.function)
        if compare:
            check_schema(entry, tool.definition, self.root)
        return tool

    def _module_for(self, entry: Entry) -> _GroupModule:
        group = self.group_of(entry)
        if entry.source is not None and entry.setup is None and entry.style != "method":
            return _GroupModule(self, group)
        key = entry.module or tuple(each.source for each in group)
        module = self._modules.setdefault(key, _GroupModule(self, group))
        return _GroupModule(self, (entry,)) if entry.name in module.failed else module

    def _folders(self, entry: Entry) -> list[Path]:
        is_file = (entry.module or "").endswith(".py")
        return (
            _import_folders(entry.module or "", self.root)
            if is_file
            else project_modules.folders_of(self.root, entry.source or "")
        )

    @contextmanager
    def _as_loaded(self, entry: Entry, settings: Mapping[contextvars.ContextVar[Any], Any]) -> Iterator[None]:
        """Restore, for one call, the project's variables and modules and the context variables that loading set."""
        project_modules.lend_variables(self.root, entry.variables)
        tokens = [variable.set(value) for variable, value in settings.items()]
        try:
            with (
                project_modules.importing_from(self.root, self._folders(entry))
                if project_modules.has_rivals()
                else nullcontext()
            ):
                yield
        finally:
            for token in tokens:
                token.var.reset(token)


def _within(context: Callable[[], AbstractContextManager[None]], function: Any) -> Any:
    """Wrap a function, sync or async, so that each call runs inside `context()`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with context():
            value = function(*args, **kwargs)
        return awaited(value) if inspect.iscoroutine(value) else value

    async def awaited(coroutine: Any) -> Any:
        with context():
            return await coroutine

    vars(call)["__self__"] = getattr(function, "__self__", None)
    return functools.wraps(function, updated=())(call)


class _GroupModule:
    """The namespace of a group of tools. Each statement runs once, when the first tool that needs it is loaded.

    Attributes:
        made: The hidden arguments whose factory several tools share.
        failed: The tools with a statement that failed while another tool loaded. Each then loads alone, to report it.
        settings: The context variables that its statements have set, such as the `decimal` context.
    """

    def __init__(self, loader: Loader, group: Sequence[Entry]) -> None:
        self.lock = threading.RLock()
        self.made: dict[object, Any] = {}
        self.failed: set[str] = set()
        self.settings: dict[contextvars.ContextVar[Any], Any] = {}
        self._loader, self._group = loader, {entry.name: entry for entry in group}
        self._done: set[object] = set()
        self._namespace: dict[str, Any] | None = None

    def run(self, entry: Entry) -> dict[str, Any]:
        root = self._loader.root
        if self._namespace is None:
            self._namespace = vars(_import(entry, root) if entry.module else self._new_module())
        if entry.source is not None:
            if _READS_A_PICKLE(entry.source):
                _expose_through_main(self._namespace)
            before, context = contextvars.copy_context(), contextvars.copy_context()
            for variable, value in self.settings.items():
                context.run(variable.set, value)
            if _SETS_A_CONTEXT(entry.source) and "decimal" in entry.source:  # or it would change its caller's in place
                context.run(lambda: import_module("decimal").setcontext(import_module("decimal").getcontext().copy()))
            context.run(self._run_statements, entry, self._namespace)
            if _SETS_A_CONTEXT(entry.source):
                self.settings.update({key: value for key, value in context.items() if before.get(key) is not value})
        return self._namespace

    def _new_module(self) -> ModuleType:
        root = self._loader.root
        names = (module_name(min(self._group), root, copy) for copy in itertools.count())
        module = ModuleType(next(name for name in names if name not in sys.modules))
        saved = SavedValues(root, self._group.values(), self._loader.saved)
        vars(module).update({ROOT: root, SAVED: saved, "__file__": _file_name(module.__name__, min(self._group))})
        sys.modules[module.__name__] = module  # dataclasses, pydantic and pickle all find a class's module by its name
        import_module(PUBLISHED.rstrip("."))
        return module

    @functools.cached_property
    def _merged(self) -> Merged:
        return Merged(list(self._group.values()))

    def _run_statements(self, entry: Entry, namespace: dict[str, Any]) -> None:
        watcher = self._loader._watcher
        for key, owner, node in self._statements(entry):
            if key in self._done or owner.name in self.failed:
                continue
            try:
                with watcher(key[0], namespace) if watcher else nullcontext():
                    _execute(node, owner, namespace)
            except DefinitionError:
                if owner is entry:
                    raise
                self.failed |= self._merged.owners[key]
            else:
                self._done.add(key)

    def _statements(self, entry: Entry) -> Iterator[tuple[Key, Entry, ast.stmt | ast.Module]]:
        source = entry.source or ""
        tree = parse_source(source, entry.name)
        if entry.setup is None or (len(self._group) == 1 and self._loader._watcher is None):
            yield (source, 0), entry, tree
            return
        for key in self._merged.needed_by(entry.name):
            owners = self._merged.owners[key]
            owner = entry if entry.name in owners else self._group[min(owners)]
            yield key, owner, keyed(owner.source or "")[key].node


def project_code(entries: Iterable[Entry], root: Path) -> dict[Path, str]:
    """The text of the project's files that these tools are in, or import."""
    files: set[Path] = set()
    for entry in entries:
        own = root / entry.module if entry.module and entry.module.endswith(".py") else None
        files |= project_imports(code_of(entry, root) or "", root, own and own.parent) | ({own} if own else set())
    return {file: file_text(file) for file in sorted(files)}


def module_name(tool: str, root: Path, copy: int = 0) -> str:
    """The name of a tool's module, the same in each process that has the project. A later `copy` is numbered."""
    project = hashlib.sha256(os.fsencode(root)).hexdigest()[:6]
    name = f"{PUBLISHED}{tool.replace('-', '_')}_{project}"
    return f"{name}_{copy + 1}" if copy else name


def _file_name(module: str, tool: str) -> str:
    return f"<tool {tool} in {module.removeprefix(PUBLISHED)}>"


def _execute(node: ast.stmt | ast.Module, entry: Entry, namespace: dict[str, Any]) -> None:
    """Run a part of a tool's source. Tracebacks and `inspect` find its lines."""
    source, filename = entry.source or "", _file_name(namespace["__name__"], entry.name)
    if filename not in linecache.cache:
        linecache.cache[filename] = len(source), None, source_lines(source), filename
    is_postponed = re.search(r"(?m)^from __future__ import .*annotations", source)
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | (__future__.annotations.compiler_flag if is_postponed else 0)
    try:
        code = compile(node if isinstance(node, ast.Module) else ast.Module([node], []), filename, "exec", flags, True)
        finish(lambda: eval(code, namespace))
    except SavedValueError as error:
        raise DefinitionError(f"Tool {entry.name!r}: {error}") from error
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and entry.requirements and not entry.runtime:
            raise DefinitionError.of(entry.name, [f"{error}. {HOW_TO_INSTALL}"]) from error
        frames = traceback.extract_tb(error.__traceback__)
        lines_run = [frame.lineno for frame in frames if frame.filename == filename] or [getattr(error, "lineno", None)]
        raise run_problem(error, source, entry.name, lines_run[-1]) from error


def _expose_through_main(namespace: dict[str, Any]) -> None:
    """Make `__main__` fall back on this namespace, since a pickle from a notebook looks for its classes there."""

    def find(name: str) -> Any:
        homes = (each for each in reversed(_main_fallbacks) if callable(each.get(name)) and not name.startswith("__"))
        if (home := next(homes, None)) is None:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        return home[name]

    _main_fallbacks[:] = [*(each for each in _main_fallbacks if each is not namespace), namespace]
    vars(sys.modules["__main__"]).setdefault("__getattr__", find)


def _import(entry: Entry, root: Path) -> ModuleType:
    module = entry.module or ""
    if module.endswith(".py") and not (root / module).is_file():
        raise DefinitionError.of(
            entry.name, [f"its module {module} is not in {root}. Restore it, or publish the tool again."]
        )
    try:
        return import_file(module, root) if module.endswith(".py") else import_module(module)
    except ToolError:
        raise
    except (Exception, SystemExit) as error:
        raise DefinitionError.of(entry.name, [f"importing {module} raised {type(error).__name__}: {error}"]) from error


def _import_folders(path: str, root: Path) -> list[Path]:
    top = (root / path).parent
    while (top / "__init__.py").is_file() and top != root:
        top = top.parent
    return [root, top]


def import_file(path: str, root: Path) -> ModuleType:
    """Run a file of the project afresh. Its neighbours can be imported by their names, or relatively."""
    file, (_, top) = root / path, _import_folders(path, root)
    _add_to_sys_path(top)
    is_inside = file.is_relative_to(root)
    package = ".".join(file.parent.relative_to(top if top != file.parent else root).parts) if is_inside else ""
    name = f"notebook_tools_module_{len(sys.modules)}_{file.stem.replace('.', '_')}"
    return run_file(file, f"{package}.{name}" if package else name, root)


def run_file(file: Path, name: str, root: Path) -> ModuleType:
    """Run a project's file as the module `name`."""
    _add_to_sys_path(root)
    spec = spec_from_file_location(name, file, submodule_search_locations=None)
    if spec is None:
        raise ToolError(f"{file} is not a Python module. Give it a name that ends in .py.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    vars(module)[ROOT] = root
    # Compiled from the text: cached bytecode misses an edit that keeps the size, within the same second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _add_to_sys_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
