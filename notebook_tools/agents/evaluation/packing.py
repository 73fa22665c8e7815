"""Sending a tool to another process: its gathered source, its data, and for each secret only a variable's name."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.injection import UNSET, InjectedArg
from notebook_tools.publishing.hidden import distinctive_secrets
from notebook_tools.publishing.publish import checked_entry
from notebook_tools.publishing.registry import LazyLoader, PublishedTool
from notebook_tools.publishing.saving import Saver
from notebook_tools.store.entry import Entry
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.workers.installed import InstalledTool, find_installed

# Any other object, such as a client or a connection, may hold a credential where no search finds it.
_DATA = {"builtins", "collections", "datetime", "decimal", "numpy", "pandas", "pathlib", "polars", "pyarrow", "scipy"}


@dataclass(frozen=True)
class PackedTool:
    """A tool as picklable data, to be rebuilt in another process.

    Attributes:
        entry: The tool's entry or, for an installed tool, its qualified name.
        values: The pickled values of the hidden arguments that the entry leaves to the caller.
        saved: The saved values that are not in the project's `tools.data/`.
    """

    entry: Entry | str
    root: str
    values: Mapping[str, bytes]
    saved: Mapping[str, bytes | str]

    def unpack(self) -> tuple[Tool, dict[str, Any]]:
        """Rebuild the tool. Returns it with the values to inject."""
        entry, root = self.entry, Path(self.root)
        tool = (
            find_installed(entry)
            if isinstance(entry, str)
            else PublishedTool(entry, root, LazyLoader(root, [entry], self.saved))
        )
        assert tool is not None  # a qualified name is found, or raises
        return tool, {name: pickle.loads(value) for name, value in self.values.items()}


def pack(tool: Tool, injected: Mapping[str, Any], root: Path) -> PackedTool:
    """Pack a tool and its injected values for another process.

    Raises a `ToolError` if the tool's code cannot be gathered, or if a value is secret or is not picklable data.
    """
    root = tool.root if isinstance(tool, PublishedTool) else root
    saver = Saver(root, in_memory=True)
    entry = checked_entry(tool, root, saver)
    hidden = {argument.name: argument for argument in tool.definition.spec.nonLlmKwargs}
    left = [i.name for i in entry.inject if i.is_left_to_caller]
    held = {name: hidden[name].current() for name in left if hidden[name].current() is not UNSET}
    secrets = distinctive_secrets(collector_of(tool).all(injected))
    values = {
        name: _pickled(tool, hidden.get(name) or InjectedArg(name), value, secrets)
        for name, value in {**held, **injected}.items()
    }
    is_installed = isinstance(tool, InstalledTool) and not tool.edited
    return PackedTool(tool.qualified_name if is_installed else entry, str(root), values, saver.files)  # type: ignore[attr-defined]


def _pickled(tool: Tool, argument: InjectedArg, value: Any, secrets: list[str]) -> bytes:
    subject = f"The hidden argument {argument.name!r} of {tool.name!r}"
    by_variable = f"InjectedArg(name={argument.name!r}, env=VARIABLE), and set that variable where the workers run"
    by_factory = f"Have each worker make its own, with InjectedArg(name={argument.name!r}, factory=FUNCTION)"
    if argument.secret or argument.secrets(value, tool.definition.spec.redact_fields):
        raise ToolError(f"{subject} is a secret, and those are not sent to workers. Use {by_variable}.")
    if type(value).__module__.partition(".")[0] not in _DATA or callable(value):
        raise ToolError(f"{subject} is a {type(value).__name__}, and only data is sent to workers. {by_factory}.")
    try:
        data = pickle.dumps(value)
    except Exception as error:
        raise ToolError(f"{subject} cannot be sent to workers ({type(error).__name__}). {by_factory}.") from None
    if any(text.encode(errors="replace") in data for text in secrets):
        raise ToolError(f"{subject} holds a secret, and those are not sent to workers. {by_factory}.")
    return data
