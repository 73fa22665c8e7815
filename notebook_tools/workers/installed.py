"""The tools of installed packages. Each runs in its package's environment; listing them runs nothing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from notebook_tools.core.definition import LONGEST_NAME, shortened_name
from notebook_tools.core.errors import ToolError, UnknownToolError
from notebook_tools.publishing.registry import LazyLoader, PublishedTool
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import PackageContents, installed_package, installed_packages, packages_dir
from notebook_tools.store.manifest import Grant
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset, no_such_tool
from notebook_tools.workers.environments import Environment

if TYPE_CHECKING:
    from notebook_tools.workers.runner import Runner

AnyTool = TypeVar("AnyTool", bound=Tool)


class InstalledTool(PublishedTool):
    """A tool of a package.

    Attributes:
        package: The package that it is part of.
        qualified_name: `pkg:<package>/<tool>`, which means this tool whatever else is installed.
    """

    package: PackageContents
    qualified_name: str

    def __init__(
        self, package: PackageContents, name: str, *, prefixed: bool = False, project: Path | None = None
    ) -> None:
        """`prefixed` puts the package into the name that the model sees. The tool reads the `.env` of `project`."""
        if name not in package.entries:
            raise UnknownToolError(f"In the package {package.name!r}: {no_such_tool(name, package.entries)}")
        entry = package.entries[name]
        if prefixed:
            entry = replace(entry, name=prefixed_name(package.name, name), target=entry.attribute)
        super().__init__(
            entry,
            package.root,
            LazyLoader(package.root, [*(e for n, e in package.entries.items() if n != name), entry]),
        )
        vars(self).update(package=package, qualified_name=str(Grant(name, "pkg", package.name)), _own_name=name)
        self._project = project or Path.cwd()

    _own_name: str

    def _make(self) -> Tool:
        from notebook_tools.workers.making import remote_tool

        return remote_tool(self._runner())

    def _runner(self) -> "Runner":
        from notebook_tools.workers.making import stored_runner

        if not self.package.file.path.exists():
            raise ToolError(f"The package {self.package.name!r} was upgraded or removed. Look the tool up again.")
        return stored_runner(self, package_environment(self.package, self.entry), self._project)


def package_environment(package: PackageContents, entry: Entry | None = None) -> Environment:
    """The environment in which one of a package's tools runs: the package's own, unless the tool names a runtime."""
    from notebook_tools.workers.runtime_names import environment_in

    named = environment_in(package.manifest, entry.runtime, entry.requirements) if entry and entry.runtime else None
    shared = Environment(package.package.python, package.manifest.pip, inferred=package.inferred_requirements)
    installed = package.root.parent.parent == packages_dir().resolve()
    return replace(named or shared, owner=owner_label(package.name, package.root.name) if installed else "")


def owner_label(package: str, release: str) -> str:
    """The `Environment.owner` of one installed release of a package."""
    return f"{package}-{release}"


def installed_tools() -> list[InstalledTool]:
    """The tools of all installed packages, under their own names, which may clash."""
    return [InstalledTool(package, name) for package in installed_packages() for name in package.entries]


def find_installed(name: str) -> InstalledTool | None:
    """The tool that `pkg:<package>/<tool>`, `<package>__<tool>` or a plain name means; None if no package has it."""
    if name.startswith("pkg:"):
        grant = Grant.parse(name)
        if grant is None:
            raise UnknownToolError(f"{name[:200]!r} does not name a tool. Write pkg:<package>/<tool>.")
        return InstalledTool(installed_package(grant.owner), grant.tool)
    packages = installed_packages()
    found = [InstalledTool(package, name) for package in packages if name in package.entries] or [
        InstalledTool(package, own, prefixed=True)
        for package in packages
        for own in package.entries
        if prefixed_name(package.name, own) == name
    ]
    if len(found) > 1:
        choices = " or ".join(tool.qualified_name for tool in found)
        raise UnknownToolError(f"Several installed packages have a tool {name!r}. Write {choices}.")
    return found[0] if found else None


def distinct(tools: Iterable[AnyTool]) -> list[AnyTool | InstalledTool]:
    """The tools without repeats. An installed tool whose name clashes with another is renamed `<package>__<tool>`."""
    once = {tool.qualified_name if isinstance(tool, InstalledTool) else id(tool): tool for tool in tools}
    uses = Counter(tool.name for tool in once.values())
    return [
        InstalledTool(tool.package, tool._own_name, prefixed=True, project=tool._project)
        if isinstance(tool, InstalledTool) and uses[tool.name] > 1 and not tool.edited
        else tool
        for tool in once.values()
    ]


def with_installed(registry: Toolset) -> Toolset:
    """A registry's tools, and after them the installed ones."""
    return Toolset(distinct([*registry, *installed_tools()]))


def prefixed_name(owner: str, tool: str) -> str:
    """`<owner>__<tool>`. If that is too long for a tool's name, it is cut and ends in a hash of the whole."""
    name = f"{owner}__{tool}"
    return name if len(name) <= LONGEST_NAME else shortened_name(name, name)
