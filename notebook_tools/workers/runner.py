"""Keeping a tool's workers in step with its code and with its runtime."""

import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import Definition, JsonSchema, Spec
from notebook_tools.core.errors import DefinitionError, Refusal
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import UNSET
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.ordinary import is_ordinary
from notebook_tools.core.repair import Problems
from notebook_tools.core.typed_secrets import credentials_in_source
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import environment as variables_of
from notebook_tools.tools.origin import Origin
from notebook_tools.workers.environments import Environment
from notebook_tools.workers.messages import home_of
from notebook_tools.workers.runtime_names import IN_PIP, ISOLATED, environment_for, where_to_add
from notebook_tools.workers.staleness import Watch
from notebook_tools.workers.state import is_constant
from notebook_tools.workers.version import Version
from notebook_tools.workers.worker import Listener, Worker

if TYPE_CHECKING:
    from notebook_tools.core.call import CallPath
    from notebook_tools.core.collector import Collector


class Runner:
    """Runs one tool in its runtime.

    Args:
        entry: The stored code. Without one, the code is gathered from `origin`, and again when it may have changed.
        group: The entries that share objects with it.
        environment: Overrules the runtime.
        folder: The project whose `.env` holds the tool's variables, if that is not `root`.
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
        group: Sequence[Entry] = (),
    ) -> None:
        self.name, self.runtime, self.root = name, spec.actionRequirement or "", root
        self.spec, self.origin, self.entry, self.group = spec, origin, entry, group
        self._environment, self._folder = environment, folder or root
        self._stored_factories = _factories(spec)
        self._learned: tuple[str, ...] = ()
        self._current: tuple[Version, Watch] | None = None
        self._lock = threading.RLock()
        self.home = {} if origin.target is None and origin.namespace is None else home_of(origin)
        self._environment_with(())  # so that an unknown name is an error at once

    def call_path(self, definition: Definition, code: Implementation, collector: "Collector") -> "CallPath":
        from notebook_tools.workers.call_path import RemotePath

        self.spec = definition.spec
        return RemotePath(definition, code, collector, self)

    def close(self) -> None:
        """End its workers, once the calls that are under way have ended."""
        if self._current is not None:
            self._current[0].close()

    def implementation(self) -> Implementation:
        """Load the code in a worker, and give what that says of it."""
        version = self.version(self.spec)
        try:
            version.pool.give_back(self._any_worker(version)[0])
        except Refusal as refusal:
            raise DefinitionError.of(self.name, [f"its code did not load. {refusal.message}"]) from None
        assert version.outline is not None
        code = version.outline.implementation(self._problems, version.code.source)
        code.runner = self
        return code

    def _problems(self, schema: JsonSchema, data: Kwargs) -> Problems:
        version = self.version(self.spec)
        worker, listener = self._any_worker(version)
        try:
            return worker.ask("tell", (version.number, "problems", schema, data), listener)  # type: ignore[no-any-return]
        finally:
            version.pool.give_back(worker)

    def _any_worker(self, version: Version) -> tuple[Worker, Listener]:
        hidden = self.spec.nonLlmKwargs
        variables = {each.env: variables_of(self._folder).get(each.env) for each in hidden if each.env}
        variables |= {name: variables_of(self._folder).get(name) for name in self.variables_read(version)}
        typed = [credential.text for credential in credentials_in_source(version.code.source or "")]
        listener = _Onlooker(
            [*typed, *(text for name, text in variables.items() if text and not is_ordinary(text, name))]
        )
        return version.take(variables, listener), listener

    def variables_read(self, version: Version) -> Sequence[str]:
        """The environment variables that the tool's own code reads. An installed package's code is given none."""
        return version.code.variables if self._environment is None else ()

    def version(self, spec: Spec) -> Version:
        """The code and the environment as they are now. If they have not changed, neither have the workers."""
        current, more = self._current, (self._learned, spec)
        if current is not None and current[1].holds(more):
            return current[0]
        with self._lock:
            (code, saved, names), origin = self._code(spec), self.origin
            environment = self._environment_with((*code.requirements, *self._learned))
            version, basis = self._current[0] if self._current else None, (code, environment, _gives_state(spec, code))
            if version is None or (version.code, version.environment, version.given_state) != basis:
                self.close()
                version = Version(self, *basis, saved)
            owner = origin.target if origin.style == "subclass" else origin.owner
            declared = environment is not None and self._environment is None
            self._current = version, Watch(self.root if declared else None, self.home, names, owner, more)
            return version

    def _code(self, spec: Spec) -> tuple[Entry, dict[str, Any], list[str]]:
        """The code, the values that go with it, and the notebook's names that it rests on."""
        from notebook_tools.publishing.modules import requirements

        origin, factories = self.origin, _factories(spec)
        if self.entry is not None and factories.items() <= self._stored_factories.items():
            return self.entry, {}, []
        if origin.style != "source" or origin.entry or origin.init or factories:
            from notebook_tools.publishing.plan import plan_for_worker

            return plan_for_worker(self.name, origin, spec, self.root)
        # Source that needs nothing from here goes as it is, and the worker finds its faults as this process would.
        init = None if spec.initFunction is None else str(spec.initFunction)
        needs = requirements(origin.source or "", self.root)
        return Entry(self.name, target=origin.attribute, source=origin.source, init=init, requirements=needs), {}, []

    def _environment_with(self, own: tuple[str, ...]) -> Environment | None:
        return self._environment or environment_for(self.runtime, self.root, own)

    def add_package_of(self, module: str, version: Version) -> bool:
        """Count the package of an injected value among the tool's requirements. Says whether that can help."""
        from notebook_tools.publishing.modules import requirements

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


def _gives_state(spec: Spec, code: Entry) -> bool:
    """Whether a worker keeps, between calls, what set-up has made or a value that the tool could change."""
    values = (argument.current() for argument in spec.nonLlmKwargs)
    return bool(code.init or _factories(spec)) or not all(each is UNSET or is_constant(each) for each in values)


class _Onlooker:
    """Listens to a worker outside a call."""

    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets

    def secrets(self) -> Collection[str]:
        return self._secrets

    def answer(self, question: Any) -> None:
        raise AssertionError("only a call asks questions")
