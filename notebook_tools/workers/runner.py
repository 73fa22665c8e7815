"""Keeping a tool's workers in step with its code and with its runtime."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from notebook_tools.core.call import CallPath
from notebook_tools.core.collector import Collector
from notebook_tools.core.definition import Definition, JsonSchema, Spec
from notebook_tools.core.errors import DefinitionError, Refusal
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.inputs import Kwargs
from notebook_tools.core.ordinary_text import is_ordinary
from notebook_tools.core.repair import Problems
from notebook_tools.core.typed_secrets import credentials_in_source
from notebook_tools.publishing.modules import requirements
from notebook_tools.store.entry import Entry
from notebook_tools.store.project import environment_of
from notebook_tools.tools.origin import Origin
from notebook_tools.workers.call import WorkerCall
from notebook_tools.workers.call_path import RemotePath
from notebook_tools.workers.environments import Environment
from notebook_tools.workers.loop import Listener
from notebook_tools.workers.messages import Variables, home_of
from notebook_tools.workers.runtime_names import IN_PIP, ISOLATED, environment_for, where_to_add
from notebook_tools.workers.staleness import Watch
from notebook_tools.workers.version import Version


class Runner:
    """Runs one tool in workers.

    Args:
        entry: The stored code. Without one, the code is gathered from `origin`, and again when it may have changed.
        group: The entries that share objects with it.
        others: The entries of its registry, with which it may share a module or a database.
        environment: Overrules the runtime.
        folder: The project whose `.env` holds the tool's variables, if that is not `root`.

    Attributes:
        is_isolated: The tool has a runtime, so its workers do not inherit all of this process's environment variables.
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
        others: Sequence[Entry] = (),
    ) -> None:
        self.name, self.runtime, self.root = name, spec.actionRequirement or "", root
        self.spec, self.origin, self.entry, self.group = spec, origin, entry, group
        self._environment, self.folder, self.others = environment, folder or root, others
        self.is_isolated = spec.actionRequirement is not None or environment is not None
        self._stored_factories = _factories(spec)
        self._learned: tuple[str, ...] = ()
        self._current: tuple[Version, Watch] | None = None
        self._lock = threading.RLock()
        self.home = {} if origin.target is None and origin.namespace is None else home_of(origin)
        self._environment_with(())  # so that an unknown name is an error at once

    def call_path(self, definition: Definition, code: Implementation, collector: Collector) -> CallPath:
        self.spec = definition.spec
        return RemotePath(definition, code, collector, self)

    def close(self) -> None:
        """End its workers, once the calls that are under way have ended."""
        if self._current is not None:
            self._current[0].close()

    def implementation(self) -> Implementation:
        """Load the code in a worker, and return the implementation that the worker describes."""
        try:
            version = self._ask(None)[0]
        except Refusal as refusal:
            raise DefinitionError.of(self.name, [f"its code did not load. {refusal.message}"]) from None
        assert version.signature is not None
        code = version.signature.implementation(self._problems, version.code.source)
        code.runner = self
        return code

    def _problems(self, schema: JsonSchema, data: Kwargs) -> Problems:
        return self._ask(("problems", schema, data))[1]  # type: ignore[no-any-return]

    def _ask(self, request: tuple[Any, ...] | None) -> tuple[Version, Any]:
        version = self.version(self.spec)
        variables = self.variables(version)
        secrets = [credential.text for credential in credentials_in_source(version.code.source or "")]
        secrets += [text for name, text in variables.items() if text and not is_ordinary(text, name)]
        call = WorkerCall(self, version, Listener(lambda: secrets), variables)
        return version, call.listener.wait_for(call.ask(request))

    def variables(self, version: Version) -> Variables:
        """The tool's own environment variables, as they are now. An installed package's code is given none."""
        names = [each.env for each in self.spec.nonLlmKwargs if each.env]
        names += version.code.variables if self._environment is None else ()
        return {name: environment_of(self.folder)(name) for name in names}

    def version(self, spec: Spec) -> Version:
        """The version for the current code and environment. If neither has changed, it keeps its workers."""
        current, more = self._current, (self._learned, spec)
        if current is not None and current[1].is_unchanged(more) and not current[0].pool.is_closed:
            return current[0]
        with self._lock:
            (code, saved, names), origin = self._code(spec), self.origin
            environment = self._environment_with((*code.requirements, *self._learned))
            version = self._current[0] if self._current else None
            if version is None or (version.code, version.environment) != (code, environment) or version.pool.is_closed:
                self.close()
                version = Version(self, code, environment, saved)
            owner = origin.target if origin.style == "subclass" else origin.owner
            declared = environment is not None and self._environment is None
            self._current = version, Watch(self.root if declared else None, self.home, names, owner, more)
            return version

    def successor(self, version: Version) -> Version:
        """A version of the same code whose workers read the project's files afresh. Adopt it with `switch_to`."""
        return Version(self, version.code, version.environment, {}, instead_of=version.pool)

    def switch_to(self, version: Version) -> None:
        """Close the current version, and use its successor."""
        assert self._current is not None
        self.close()
        self._current = version, self._current[1]

    def _code(self, spec: Spec) -> tuple[Entry, dict[str, Any], list[str]]:
        """The tool's code, its saved values, and the names in the notebook that it depends on."""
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
        return self._environment or (environment_for(self.runtime, self.root, own) if self.is_isolated else None)

    def add_package_of(self, module: str, version: Version) -> bool:
        """Add the package of an injected value's module to the requirements.

        Returns whether the environment changes.
        """
        learned = tuple(dict.fromkeys([*self._learned, *requirements(f"import {module}", self.root)]))
        wider = self._environment_with((*version.code.requirements, *learned))
        if wider is None or version.environment is None or wider.folder == version.environment.folder:
            return False
        self._learned = learned
        return True

    def advice(self, module: str) -> str:
        """A message that says how to add a module that the runtime lacks."""
        in_package = self._environment is not None and self.runtime in ("", ISOLATED)
        place = IN_PIP if in_package else where_to_add(self.runtime, self.root)
        return f"The tool's runtime has no module {module!r}. Add its package {place}."


def _factories(spec: Spec) -> dict[str, Any]:
    return {argument.name: argument.factory for argument in spec.nonLlmKwargs if argument.factory is not None}
