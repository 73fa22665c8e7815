"""One state of a tool's code and environment, with the pool that runs it."""

import inspect
import os
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.inspecting import signature_of
from notebook_tools.core.modules import parse_source
from notebook_tools.publishing.entries import code_of
from notebook_tools.publishing.loading import project_code
from notebook_tools.store.entry import Entry
from notebook_tools.tools import catalogue
from notebook_tools.workers.definitions import define_what_can_be
from notebook_tools.workers.environments import Environment, build
from notebook_tools.workers.groups import LOCKS, links_of, shared_pool
from notebook_tools.workers.interpreters import THIS_PYTHON
from notebook_tools.workers.loop import Listener, soon
from notebook_tools.workers.messages import Loading, Prepared, RemoteSignature, Variables
from notebook_tools.workers.pool import Pool
from notebook_tools.workers.process import Launch
from notebook_tools.workers.serialization import Raised, ValueCodec
from notebook_tools.workers.snapshots import Snapshot
from notebook_tools.workers.staleness import stamps_of
from notebook_tools.workers.variables import inherited_variables
from notebook_tools.workers.worker import Worker, start_worker

if TYPE_CHECKING:
    from notebook_tools.workers.runner import Runner

_numbers = count(1)


@dataclass
class KnownToWorker:
    """What the host has sent one worker for one version of a tool, apart from its code.

    Attributes:
        secrets: The secrets of a server's other tools.
    """

    options: object = None
    values: dict[str, Snapshot] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    is_prepared: bool = False

    def copy(self) -> "KnownToWorker":
        return replace(self, values=dict(self.values))


class Version:
    """One version of a tool's code and environment. Tools that share objects in their notebook share a pool.

    Args:
        instead_of: A pool not to join, since its data is out of date.

    Attributes:
        number: The id by which workers know this version.
        signature: The tool's signature, once a worker has loaded it.
        prepared: What a worker reported after the tool's set-up.
    """

    def __init__(
        self,
        runner: "Runner",
        code: Entry,
        environment: Environment | None,
        saved: Mapping[str, bytes | str],
        instead_of: Pool | None = None,
    ) -> None:
        self._runner, self.code, self.environment, self._saved = runner, code, environment, saved
        self._group = runner.group if code is runner.entry and len(runner.group) > 1 else ()
        self.number = next(_numbers)
        self.signature: RemoteSignature | None = None
        self.prepared: Prepared | None = None
        self._python: Path | None = None
        self._text = code_of(code, runner.root)
        self.pool = self._pool(instead_of)
        self.pool.users.add(self)
        self._module = runner.home.get("__name__") or f"notebook_tools_remote_{self.number}"
        same_python = environment is None or f"{environment.version}.".startswith(f"{THIS_PYTHON}.")
        self._local = _local_classes(runner.origin.target)
        self.codec = ValueCodec(self._module, (), self._find, same_python, self._local.values())

    def _pool(self, instead_of: Pool | None) -> Pool:
        runner, code, entries = self._runner, self.code, self._group or [self.code]
        shared: set[Hashable] = links_of(entries, runner.others, runner.root)
        data = [runner.root / file.name for entry in entries for file in entry.files if not file.snapshot]
        pool = Pool(project_code(entries, runner.root), stamps_of(data), is_locked=LOCKS in shared)
        if self._group or code.module:
            shared.add(code.module or tuple(self._group))
        elif code.style == "method":
            shared.add((self._text, id(runner.origin.owner)))
        place = (self.environment, runner.runtime, runner.root)
        return shared_pool([(each, place) for each in shared], pool, instead_of)

    def close(self) -> None:
        """End the workers once their running calls have ended. Shared workers end with their last tool."""
        self.pool.users.discard(self)
        if not self.pool.users:
            self.pool.is_closed = True
            soon(self.pool.close)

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

    async def start_worker(self, listener: Listener) -> Worker:
        """Start a worker with no tool loaded, first building the environment if needed."""
        runner, python = self._runner, self._python
        if self.environment is not None and not (python and python.exists()):
            python = self._python = await listener.run(build, self.environment)
        variables = inherited_variables() if runner.is_isolated else dict(os.environ)
        if python is not None:
            variables["PATH"] = os.pathsep.join([str(python.parent), variables.get("PATH", os.defpath)])
        import_path = None if python else [os.path.abspath(entry) for entry in sys.path]
        worker = await start_worker(Launch(python, variables, import_path))
        try:
            runtime = runner.runtime if runner.is_isolated else None
            await worker.ask("enter", (runtime, _project_folders(runner.root)), listener)
        except BaseException:
            worker.end()
            raise
        return worker

    async def load(self, worker: Worker, variables: Variables, listener: Listener) -> None:
        """Run the tool's code in a worker that does not have it."""
        runner = self._runner
        hidden = None if self.code is runner.entry else [argument.name for argument in runner.spec.nonLlmKwargs]
        loading = Loading(self.code, hidden, self._group, self._saved, runner.root, self.codec.same_python)
        loaded = await worker.ask("load", (self.number, loading, variables, os.getcwd()), listener)
        if isinstance(loaded, Raised):
            raise self._not_loaded(loaded)
        worker.notes[self.number] = KnownToWorker()
        self.signature, self.codec = loaded, replace(self.codec, names=loaded.names)

    def _not_loaded(self, raised: Raised) -> DefinitionError:
        runner = self._runner
        ours = raised.message.startswith(f"Tool {runner.name!r}")
        message = raised.message if ours else f"Tool {runner.name!r}: loading it raised {raised.name}: {raised.message}"
        lacks = raised.missing if runner.is_isolated else None
        return DefinitionError(f"{message}\n{runner.advice(lacks)}" if lacks else message)


def _local_classes(function: Any) -> dict[str, type]:
    """The classes that a function names and that were defined, as it was, inside another function."""
    if not inspect.isfunction(function):
        return {}
    signature = signature_of(function)
    named = [parameter.annotation for parameter in signature.parameters.values()] + [signature.return_annotation]
    with suppress(ValueError):  # a variable of the outer function has no value yet
        named += inspect.getclosurevars(function).nonlocals.values()
    return {each.__name__: each for each in named if isinstance(each, type) and "<locals>" in each.__qualname__}


def _project_folders(root: Path) -> list[str]:
    """The folders of the project that this process imports from. A virtual environment inside it is left out."""
    folders = [Path(entry).resolve() for entry in sys.path]
    installed = {"site-packages", "dist-packages"}
    return [
        os.fspath(folder)
        for folder in folders
        if folder.is_relative_to(root) and installed.isdisjoint(folder.parts) and not _is_pythons_own(folder)
    ]


def _is_pythons_own(folder: Path) -> bool:
    return any(folder.is_relative_to(Path(prefix, "lib").resolve()) for prefix in (sys.prefix, sys.base_prefix))
