"""Keeping a tool's workers in step with its code and with its runtime."""

import os
import sys
import threading
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import Definition, JsonSchema, Spec
from notebook_tools.core.errors import DefinitionError, Refusal
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.repair import Problems
from notebook_tools.core.secrets import credentials_in_source
from notebook_tools.runtime.crossing import Crossing, Raised
from notebook_tools.runtime.environments import Environment, build
from notebook_tools.runtime.interpreters import THIS_PYTHON
from notebook_tools.runtime.names import IN_PIP, ISOLATED, environment_for, where_to_add
from notebook_tools.runtime.pool import Pool
from notebook_tools.runtime.worker import Listener, Worker
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import REGISTRY_NAME
from notebook_tools.store.project import environment as variables_of
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.outline import Outline, home_of

if TYPE_CHECKING:
    from notebook_tools.core.call import CallPath
    from notebook_tools.core.supply import Environment as ReadVariable
    from notebook_tools.tools.portable import Portable

_numbers = count(1)


class Runner:
    """Runs one tool in its runtime.

    Args:
        entry: The stored code. Without one, the code is gathered from `origin`, and again when it may have changed.
        environment: Overrules the runtime.
        folder: The project whose `.env` holds the tool's variables, if that is not `root`.
        compare: Refuse an entry whose code does not have the schema that it states.
    """

    def __init__(
        self,
        name: str,
        spec: Spec,
        origin: Origin,
        root: Path,
        *,
        entry: Entry | None = None,
        environment: Environment | None = None,
        folder: Path | None = None,
        compare: bool = True,
    ) -> None:
        self.name, self.runtime, self.root, self.compare = name, spec.actionRequirement or "", root, compare
        self._spec, self._origin, self._entry = spec, origin, entry
        self._environment, self._folder = environment, folder or root
        self._stored_factories = _factories(spec) if entry else None
        self._manifest = os.fspath(root / REGISTRY_NAME)
        self._learned: tuple[str, ...] = ()
        self._version: Version | None = None
        self._lock = threading.RLock()
        self.home = {} if origin.target is None and origin.namespace is None else home_of(origin)
        self._shell = getattr(self.home.get("get_ipython"), "__self__", None)
        self._environment_with(())  # so that an unknown name is an error at once

    def call_path(self, definition: Definition, code: Implementation, variable: "ReadVariable") -> "CallPath":
        from notebook_tools.tools.remote_path import RemotePath

        self._spec = definition.spec
        return RemotePath(definition, code, variable, self)

    def close(self) -> None:
        """End its workers, once the calls that are under way have ended."""
        if self._version is not None:
            self._version.pool.close()

    def implementation(self) -> Implementation:
        """Load the code in a worker, and give what that says of it."""
        version = self.version(self._spec)
        try:
            version.pool.give_back(self._any_worker(version)[0])
        except Refusal as refusal:
            raise DefinitionError.of(self.name, [f"its code did not load. {refusal.message}"]) from None
        assert version.outline is not None
        code = version.outline.implementation(self._problems, version.code.source)
        code.runner = self
        return code

    def _problems(self, schema: JsonSchema, data: Kwargs) -> Problems:
        version = self.version(self._spec)
        worker, listener = self._any_worker(version)
        try:
            return worker.ask("problems", (schema, data), listener, self._spec.timeout)  # type: ignore[no-any-return]
        finally:
            version.pool.give_back(worker)

    def _any_worker(self, version: "Version") -> tuple[Worker, Listener]:
        hidden = self._spec.nonLlmKwargs
        variables = {each.env: variables_of(self._folder).get(each.env) for each in hidden if each.env}
        typed = [credential.text for credential in credentials_in_source(version.code.source or "")]
        listener = _Onlooker([*typed, *filter(None, variables.values())])
        return version.take(self._spec, variables, listener), listener

    def version(self, spec: Spec) -> "Version":
        """The code and the environment as they are now. If they have not changed, neither have the workers."""
        version = self._version
        if version is not None and version.signs == self._signs(spec, version.watched)[0]:
            return version
        with self._lock:
            code = self._code(spec)
            environment = self._environment_with((*code.requirements, *self._learned))
            version = self._version
            if version is None or (version.code, version.environment) != (code, environment):
                self.close()
                version = Version(self, code, environment)
            version.watched = [each.name for each in getattr(code, "report", ()) if each.name in self.home]
            version.signs, version.kept = self._signs(spec, version.watched)
            self._version = version
            return version

    def _signs(self, spec: Spec, watched: list[str]) -> tuple[object, list[Any]]:
        """What is quick to look at, and differs whenever the code may: after each cell, for one."""
        try:
            edited = os.stat(self._manifest).st_mtime_ns
        except OSError:
            edited = None
        objects = [*map(self.home.get, watched), *_factories(spec).values()]
        return (edited, self._shell and self._shell.execution_count, self._learned, list(map(id, objects))), objects

    def _code(self, spec: Spec) -> "Entry | Portable":
        if self._entry is not None and _factories(spec).items() <= (self._stored_factories or {}).items():
            return self._entry
        from notebook_tools.tools.portable import portable_of

        return portable_of(self.name, self._origin, spec, self.root, stored=False)

    def _environment_with(self, own: tuple[str, ...]) -> Environment | None:
        return self._environment or environment_for(self.runtime, self.root, own)

    def add_package_of(self, module: str, version: "Version") -> bool:
        """Count the package of an injected value among the tool's requirements. Says whether that can help."""
        from notebook_tools.source.modules import requirements

        learned = tuple(dict.fromkeys([*self._learned, *requirements(f"import {module}", self.root)]))
        wider = self._environment_with((*version.code.requirements, *learned))
        if wider is None or version.environment is None or wider.folder == version.environment.folder:
            return False
        self._learned = learned
        return True

    def advice(self, module: str) -> str:
        """What to do about a module that the runtime lacks."""
        in_package = self._environment is not None and self.runtime in ("", ISOLATED)
        place = IN_PIP if in_package else where_to_add(self.runtime, self.root)
        return f"The tool's runtime has no module {module!r}. Add its package {place}."


def _factories(spec: Spec) -> dict[str, Any]:
    return {argument.name: argument.factory for argument in spec.nonLlmKwargs if argument.factory is not None}


class _Onlooker:
    """Listens to a worker outside a call."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets

    def secrets(self) -> Collection[str]:
        return self._secrets

    def answer(self, question: Any) -> None:
        raise AssertionError("only a call asks questions")


class Version:
    """One state of a tool's code and environment, with the workers that run it.

    Attributes:
        watched: The globals that the code was gathered from.
        signs: What `Runner._signs` gave when it was last found to be current.
        kept: The objects whose addresses are among the signs.
    """

    def __init__(self, runner: Runner, code: "Entry | Portable", environment: Environment | None) -> None:
        self._runner, self.code, self.environment = runner, code, environment
        self.pool = Pool()
        self.outline: Outline | None = None
        self.watched: list[str] = []
        self.signs: object = None
        self.kept: list[Any] = []
        self._module = runner.home.get("__name__") or f"notebook_tools_outline_{next(_numbers)}"
        same_python = environment is None or f"{environment.version}.".startswith(f"{THIS_PYTHON}.")
        self.crossing = Crossing(self._module, (), lambda name: self._definitions[name], same_python)

    @cached_property
    def _definitions(self) -> Mapping[str, Any]:
        """The tool's classes in this process. If its code has not run here, only they are defined, when first needed."""
        from notebook_tools.core.modules import parse_source
        from notebook_tools.runtime.definitions import define_what_can_be
        from notebook_tools.tools import catalogue
        from notebook_tools.tools.entries import code_of

        runner = self._runner
        if runner.home:
            return runner.home
        source = code_of(self.code, runner.root) if isinstance(self.code, Entry) else self.code.source
        module = sys.modules[self._module] = ModuleType(self._module)
        with catalogue.paused():
            define_what_can_be(parse_source(source or "", runner.name).body, f"<tool {runner.name}>", vars(module))
        return vars(module)

    def take(self, spec: Spec, variables: Mapping[str, str | None], listener: Listener) -> Worker:
        """A worker that has the code loaded. Give it back to the pool."""
        return self.pool.take(lambda: self._start(spec, variables, listener))

    def _start(self, spec: Spec, variables: Mapping[str, str | None], listener: Listener) -> Worker:
        runner = self._runner
        worker = Worker(self.environment and build(self.environment), "notebook_tools.tools.hosted:Hosted")
        hidden = [argument.name for argument in spec.nonLlmKwargs]
        try:
            worker.ask("enter", (runner.runtime, _project_folders(runner.root), variables, os.getcwd()), listener)
            loading = (self.code, runner.name, hidden, runner.root, self.crossing.same_python, runner.compare)
            loaded = worker.ask("load", loading, listener)
            if isinstance(loaded, Raised):
                raise self._not_loaded(loaded)
        except BaseException:
            worker.kill()
            raise
        self.outline, self.crossing = loaded, replace(self.crossing, names=loaded.names)
        return worker

    def _not_loaded(self, raised: Raised) -> DefinitionError:
        runner = self._runner
        ours = raised.message.startswith(f"Tool {runner.name!r}")
        message = raised.message if ours else f"Tool {runner.name!r}: loading it raised {raised.name}: {raised.message}"
        return DefinitionError(f"{message}\n{runner.advice(raised.missing)}" if raised.missing else message)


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
