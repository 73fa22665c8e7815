"""Finding the tools that a command names: in a registry and, without `--registry`, in installed packages too."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from notebook_tools.core.errors import UnknownToolError
from notebook_tools.store.entry import RegistryError
from notebook_tools.store.installed import installed_names
from notebook_tools.store.registry_file import RegistryFile

if TYPE_CHECKING:
    from notebook_tools.publishing.registry import PublishedTool


def registry_file(registry: str | None) -> RegistryFile:
    """Read the registry. The project's own may not exist yet, but one named by `--registry` must."""
    file = RegistryFile.read(registry)
    if registry is not None and not file.entries and not file.path.exists():
        raise RegistryError(f"There is no registry at {file.path}. Check the path after --registry.")
    return file


def find_tool(name: str, registry: str | None) -> "PublishedTool":
    """The published or installed tool of this name."""
    from notebook_tools.publishing.registry import PublishedTool
    from notebook_tools.tools.toolset import no_such_tool

    file = registry_file(registry)
    if name in file.entries:
        return PublishedTool(file.entries[name], file.root)
    if registry is None and (name.startswith("pkg:") or installed_names()):
        from notebook_tools.workers.installed import find_installed

        if tool := find_installed(name):
            return tool
    raise UnknownToolError(f"{no_such_tool(name, file.entries)} (Looked in {file.path}.)")


def chosen_tools(names: Sequence[str], registry: str | None) -> list["PublishedTool"]:
    """The named tools, or all of them."""
    from notebook_tools.publishing.registry import PublishedTool

    if names:
        return [find_tool(name, registry) for name in dict.fromkeys(names)]
    file = registry_file(registry)
    tools = [PublishedTool(entry, file.root) for entry in file.entries.values()]
    if registry is None and installed_names():
        from notebook_tools.workers.installed import distinct, installed_tools

        return distinct([*tools, *installed_tools()])
    return tools
