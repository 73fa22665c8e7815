"""The published tools. A tool's code is loaded when it is first called, never to list or export it."""

import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from notebook_tools import delegates
from notebook_tools.core.arguments import Arguments
from notebook_tools.core.call import CallPath
from notebook_tools.core.collector import Collector
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import DefinitionError, ToolError
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import InjectedArg, StoredVariable
from notebook_tools.core.results import ToolResult
from notebook_tools.core.threads import in_thread
from notebook_tools.core.trials import Trials
from notebook_tools.publishing.entries import code_of, definition_of
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.project import environment_of
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.tools.catalogue import announce
from notebook_tools.tools.families import family_in
from notebook_tools.tools.origin import Origin
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset

if TYPE_CHECKING:
    from notebook_tools.publishing.loading import Loader
    from notebook_tools.workers.runner import Runner

_MAY_CHANGE_A_SETTING = re.compile(r"(?m)^\w+(\.\w+)*(\(|\.\w+ *=|\[.*\] *=)").search
"""A statement that is a bare call, or assigns to a part of something. Most tools have none."""


class LazyLoader:
    """Holds the one `Loader` of an opened registry. It is made at first use, so that listing tools stays quick."""

    def __init__(self, root: Path, entries: Iterable[Entry], saved: Mapping[str, bytes | str] | None = None) -> None:
        self._arguments, self._lock = (root, list(entries), saved), threading.Lock()
        self._loader: Loader | None = None

    @property
    def loader(self) -> "Loader":
        """The loader, made only once even if several threads ask."""
        from notebook_tools.publishing.loading import Loader

        with self._lock:
            self._loader = self._loader or Loader(*self._arguments)
        return self._loader


class PublishedTool(Tool):
    """A tool of a registry.

    Attributes:
        entry: What is stored.
        root: The folder of its registry.
        edited: Whether its options were changed in this process.
    """

    is_draft = False

    def __init__(self, entry: Entry, root: Path, code: "LazyLoader | None" = None) -> None:
        vars(self).update(
            entry=entry, root=root, name=entry.name, _code=code or LazyLoader(root, [entry]), _loading=threading.RLock()
        )
        if any(injection.env for injection in entry.inject):
            self._stored_collector.share(id(self))

    entry: Entry
    root: Path
    edited = False
    _loaded: Tool | None = None
    _loading: threading.RLock
    _code: LazyLoader

    def load(self) -> Tool:
        """Run the tool's code, once, and return the working tool. A load that failed is tried again."""
        if self._loaded is None:
            with self._loading:
                if self._loaded is None:
                    self._loaded = self._make()
        return self._loaded

    def _make(self) -> Tool:
        """Make the tool that does the work."""
        if self.entry.runtime or self._disturbs_others():
            return delegates.remote_tool(self._runner())
        return self._code.loader.load(self.entry)

    def _disturbs_others(self) -> bool:
        """Whether loading it would change a library setting that other tools use. If so, it runs in a worker."""
        if len(self.others) == 1 or not any(_MAY_CHANGE_A_SETTING(entry.source or "") for entry in self.group):
            return False
        from notebook_tools.publishing.sharing import disturbs_others

        return disturbs_others(self.group, self.others)

    def _runner(self) -> "Runner":
        """Make the runner that calls this tool in worker processes."""
        return delegates.stored_runner(self)

    @property
    def others(self) -> list[Entry]:
        """The entries of its registry that have its runtime."""
        return [entry for entry in self._code.loader.entries if entry.runtime == self.entry.runtime]

    @property
    def group(self) -> tuple[Entry, ...]:
        """The entries of the tools that share objects with it, its own included."""
        return self._code.loader.group_of(self.entry)

    @cached_property
    def trials(self) -> Trials:
        """An empty record, since a published tool's calls are not kept for the check."""
        return Trials(is_recording=False)

    def _action_family(self) -> str | None:
        return self.definition.spec.action or self._family_in_source

    @cached_property
    def _family_in_source(self) -> str | None:
        return family_in(code_of(self.entry, self.root) or "", self.entry.attribute)

    def _collector(self) -> Collector:
        return self._stored_collector if self._loaded is None else self._loaded._collector()

    @cached_property
    def _stored_collector(self) -> Collector:
        hidden = [stored_variable(injection) for injection in self.entry.inject]
        return Collector(hidden, self.entry.redact_fields, partial(environment_of, self.root))

    @cached_property
    def _stored(self) -> Definition:
        return definition_of(self.entry, self.root)

    @property
    def definition(self) -> Definition:
        """The stored definition; or the loaded tool's, once the tool has been edited."""
        return self.load().definition if self.edited else self._stored

    @property
    def implementation(self) -> Implementation:
        """The tool's function and inputs. This loads its code."""
        return self.load().implementation

    @property
    def origin(self) -> Origin:
        """How it was written. This loads its code."""
        return self.load().origin

    @property
    def call_path(self) -> CallPath:
        """The stages that run a call. This loads the tool's code."""
        return self.load().call_path

    def invoke(self, arguments: Arguments = None, injected: Mapping[str, Any] | None = None) -> ToolResult:
        """Run one call, as `Tool.invoke` does. Code that cannot be loaded gives a failed result too."""
        try:
            tool = self._loaded or self.load()
        except ToolError as error:
            return not_loaded(error)
        return tool.invoke(arguments, injected)

    async def ainvoke(self, arguments: Arguments = None, injected: Mapping[str, Any] | None = None) -> ToolResult:
        """As `invoke`. Loading, which may build an environment, leaves the event loop free."""
        if self._loaded is not None:
            return await self._loaded.ainvoke(arguments, injected)
        try:
            tool = await in_thread(self.load) if self.entry.runtime else self.load()
        except ToolError as error:
            return not_loaded(error)
        return await tool.ainvoke(arguments, injected)

    def updateNonLlmKwargs(self, nonLlmKwargs: Iterable[InjectedArg]) -> Self:
        """Add or replace hidden arguments. The registry changes only when the tool is published again."""
        self.load().updateNonLlmKwargs(nonLlmKwargs)
        return self._mark_edited()

    def removeNonLlmKwargs(self, names: Iterable[str]) -> Self:
        """Stop hiding these arguments. The registry changes only when the tool is published again."""
        self.load().removeNonLlmKwargs(names)
        return self._mark_edited()

    def _edit(self, option: str, value: Any) -> None:
        setattr(self.load(), option, value)
        self._mark_edited()

    def _mark_edited(self) -> Self:
        self.edited = True
        announce(self)
        return self

    def _is_complete(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        """A copy, in this process or another, loads the code for itself."""
        local = ("_code", "_loading", "_stored", "_stored_collector", *(() if self.edited else ("_loaded",)))
        return {name: value for name, value in vars(self).items() if name not in local}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _code=LazyLoader(state["root"], [state["entry"]]), _loading=threading.RLock())


def stored_variable(injection: Injection) -> InjectedArg:
    """A stand-in for a stored hidden argument, with only what is needed to find its secrets."""
    with suppress(DefinitionError):  # the error is reported when the tool is used
        return InjectedArg(injection.name, env=injection.env and StoredVariable(injection.env), secret=injection.secret)
    return InjectedArg(injection.name)


def not_loaded(error: ToolError) -> ToolResult:
    """The failed result for a tool that could not be loaded.

    The error may quote source or name hidden arguments, so the model is shown only its first line.
    """
    summary = str(error).partition("\n")[0]
    return ToolResult.failed("EXECUTION_FAILED", f"The tool could not be loaded. {summary}", advice=str(error))


class Registry(Toolset):
    """The tools of one `tools.toml`, as they were when it was opened.

    Attributes:
        file: Its contents, with the tables that people own.
    """

    def __init__(self, file: RegistryFile) -> None:
        root, code = file.root, LazyLoader(file.root, file.entries.values())
        super().__init__(PublishedTool(entry, root, code) for entry in file.entries.values())
        self.file = file

    @classmethod
    def open(cls, path: RegistryPath = None) -> "Registry":
        """Open a registry, given as a file or its folder; by default the project's. A missing file is empty."""
        return cls(RegistryFile.read(path))

    @property
    def path(self) -> Path:
        """The registry's file."""
        return self.file.path
