"""One state of a tool's code and environment, with the workers that run it."""

import inspect
import os
import sys
import threading
import weakref
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.modules import parse_source
from notebook_tools.publishing.modules import file_text, project_imports
from notebook_tools.store.entry import Entry
from notebook_tools.tools import catalogue
from notebook_tools.workers.crossing import Crossing, Raised
from notebook_tools.workers.definitions import define_what_can_be
from notebook_tools.workers.environments import Environment, build
from notebook_tools.workers.interpreters import THIS_PYTHON
from notebook_tools.workers.messages import Loading, Outline, Variables
from notebook_tools.workers.pool import Pool
from notebook_tools.workers.snapshots import Snapshot
from notebook_tools.workers.state import holds_state
from notebook_tools.workers.worker import Listener, Worker

if TYPE_CHECKING:
    from notebook_tools.workers.runner import Runner

_numbers = count(1)
_shared: "weakref.WeakValueDictionary[Hashable, Pool]" = weakref.WeakValueDictionary()
_texts: "weakref.WeakKeyDictionary[Pool, dict[Path, str]]" = weakref.WeakKeyDictionary()
_sharing = threading.Lock()
_WHOLE_PROJECT = object()
"""Stands for all tools that import a module of the project which holds state."""


class Version:
    """Tools of one module, and methods of one object, share their workers, and so their state, as they do at home.

    Attributes:
        number: What a worker knows it by.
        outline: What a worker has said of the tool, once one has loaded it.
        given_state: Whether its options give it something to keep between calls, whatever its code does.
    """

    def __init__(
        self,
        runner: "Runner",
        code: Entry,
        environment: Environment | None,
        given_state: bool,
        saved: Mapping[str, bytes | str],
    ) -> None:
        self._runner, self.code, self.environment, self.given_state = runner, code, environment, given_state
        self._saved = saved
        self._group = runner.group if code is runner.entry and len(runner.group) > 1 else ()
        self.number = next(_numbers)
        self.outline: Outline | None = None
        self._text = code.source if code.module is None else _module_text(runner.root / code.module)
        self.pool, self._is_shared = self._pool()
        self._module = runner.home.get("__name__") or f"notebook_tools_outline_{self.number}"
        same_python = environment is None or f"{environment.version}.".startswith(f"{THIS_PYTHON}.")
        self._local = _local_classes(runner.origin.target)
        self.crossing = Crossing(self._module, (), self._find, same_python, self._local.values())

    def _pool(self) -> tuple[Pool, bool]:
        """Its workers, and whether other tools may have them too."""
        runner, code, text = self._runner, self.code, self._text
        file = runner.root / (code.module or "")
        folder = file.parent if code.module else None
        files = {helper: file_text(helper) for helper in project_imports(text or "", runner.root, folder)}
        in_helper = any(holds_state(helper, is_imported=True) for helper in files.values())
        in_code = in_helper or holds_state(text, keeps_self=code.style in ("subclass", "method"))
        pool = Pool(holds_state=in_code or self.given_state)
        sharers: Hashable
        if self._group:
            sharers, pool = tuple(each.source for each in self._group), Pool(holds_state=True)
        elif code.module is None and code.style == "method":
            sharers = text, id(runner.origin.owner)
        else:
            sharers = _WHOLE_PROJECT if in_helper else code.module
        if sharers is None:
            return pool, False
        key = (sharers, pool.holds_state, self.environment, runner.runtime, runner.root)
        return _joined(key, pool, files | ({file: text or ""} if code.module else {})), True

    def close(self) -> None:
        """End its workers, once the calls that are under way have ended. Shared ones end with their last tool."""
        if not self._is_shared:
            self.pool.close()

    def _find(self, name: str) -> Any:
        return self._local[name] if name in self._local else self._definitions[name]

    @cached_property
    def _definitions(self) -> Mapping[str, Any]:
        """The tool's classes in this process. Where its code has not run here, they are defined when first needed."""
        runner = self._runner
        if runner.home:
            return runner.home
        module = sys.modules[self._module] = ModuleType(self._module)
        with catalogue.paused():
            define_what_can_be(parse_source(self._text or "", runner.name).body, f"<tool {runner.name}>", vars(module))
        return vars(module)

    def take(self, variables: Variables, listener: Listener) -> Worker:
        """A worker that has the code loaded. Give it back to the pool."""
        worker = self.pool.take(lambda: self._start(variables, listener))
        if self.number not in worker.notes:
            try:
                self._load(worker, variables, listener)
            except BaseException:
                self.pool.give_back(worker)
                raise
        return worker

    def _start(self, variables: Variables, listener: Listener) -> Worker:
        python = None if self.environment is None else build(self.environment)
        worker = Worker(python, "notebook_tools.workers.in_worker:Hosted")
        try:
            worker.ask("enter", (self._runner.runtime, _project_folders(self._runner.root)), listener)
            self._load(worker, variables, listener)
        except BaseException:
            worker.kill()
            raise
        return worker

    def _load(self, worker: Worker, variables: Variables, listener: Listener) -> None:
        runner = self._runner
        hidden = None if self.code is runner.entry else [argument.name for argument in runner.spec.nonLlmKwargs]
        loading = Loading(self.code, hidden, self._group, self._saved, runner.root, self.crossing.same_python)
        loaded = worker.ask("load", (self.number, loading, variables, os.getcwd()), listener)
        if isinstance(loaded, Raised):
            raise self._not_loaded(loaded)
        worker.notes[self.number] = Told()
        self.outline, self.crossing = loaded, replace(self.crossing, names=loaded.names)

    def _not_loaded(self, raised: Raised) -> DefinitionError:
        runner = self._runner
        ours = raised.message.startswith(f"Tool {runner.name!r}")
        message = raised.message if ours else f"Tool {runner.name!r}: loading it raised {raised.name}: {raised.message}"
        return DefinitionError(f"{message}\n{runner.advice(raised.missing)}" if raised.missing else message)


class Told:
    """What one worker has been told of a version, beside its code."""

    def __init__(self) -> None:
        self.options: object = None
        self.values: dict[str, Snapshot] = {}


def _joined(key: Hashable, new: Pool, files: dict[Path, str]) -> Pool:
    """The pool that others have under this key, unless one of the files has been edited since they read it."""
    with _sharing:
        pool = _shared.get(key, new)
        if any(_texts.get(pool, {}).get(file, text) != text for file, text in files.items()):
            pool = new
        _shared[key] = pool
        _texts.setdefault(pool, {}).update(files)
        return pool


def _local_classes(function: Any) -> dict[str, type]:
    """The classes that a function names and that were defined, as it was, inside another function."""
    if not inspect.isfunction(function):
        return {}
    named = list(function.__annotations__.values())
    with suppress(ValueError):  # a variable of the outer function has no value yet
        named += inspect.getclosurevars(function).nonlocals.values()
    return {each.__name__: each for each in named if isinstance(each, type) and "<locals>" in each.__qualname__}


def _module_text(file: Path) -> str | None:
    """None for an installed module."""
    return file.read_text("utf-8-sig", "replace") if file.suffix == ".py" and file.is_file() else None


def _project_folders(root: Path) -> list[str]:
    """The folders of the project that this process imports from. An environment inside the project is not one."""
    folders = [Path(entry).resolve() for entry in sys.path]
    installed = {"site-packages", "dist-packages"}
    return [
        os.fspath(folder)
        for folder in folders
        if folder.is_relative_to(root) and installed.isdisjoint(folder.parts) and not _is_pythons_own(folder)
    ]


def _is_pythons_own(folder: Path) -> bool:
    return any(folder.is_relative_to(Path(prefix, "lib").resolve()) for prefix in (sys.prefix, sys.base_prefix))
