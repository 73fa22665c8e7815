"""Checks of a package's entries and grants. `build` runs them, and `install` runs them again on the archive."""

from collections.abc import Collection, Iterator, Mapping

from notebook_tools.core.definition import ACTIONS, name_problems
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.packages.archive import leads_outside
from notebook_tools.packages.code import is_project_file
from notebook_tools.store.entry import Entry
from notebook_tools.store.installed import installed_package
from notebook_tools.store.manifest import Grant, Manifest


def entry_problems(entry: Entry, paths: Collection[str]) -> Iterator[str]:
    """What keeps an entry out of a package whose files are `paths`."""
    subject = f"the tool {entry.name!r}"
    yield from (f"{subject}: {problem}" for problem in name_problems(entry.name))
    if entry.action not in ACTIONS:
        how = "its code, then run `notebook-tools describe`" if entry.module else "its notebook, then publish it again"
        yield f"{subject} has no action family. Give it one of {', '.join(ACTIONS)} in {how}."
    if entry.module and leads_outside(entry.module):
        yield f"{subject} has the module {entry.module!r}, which is outside the package. Move it in."
    elif is_project_file(entry) and entry.module not in paths:
        yield (
            f"{subject} has the module {entry.module}, which is not among the package's files. "
            "Put it back, or run `notebook-tools describe`."
        )


def grant_problems(manifest: Manifest, entries: Mapping[str, Entry]) -> Iterator[str]:
    """A message for each grant that names no existing tool or server. Grants of other packages' tools are skipped."""
    for agent in manifest.agents.values():
        for grant in agent.access:
            if not is_foreign(grant, manifest) and (reason := _why_unresolved(grant, manifest, entries)):
                yield f"the agent {agent.id!r} is granted {grant}, which leads nowhere. {reason}"


def foreign_grant_problems(manifest: Manifest) -> Iterator[str]:
    """A message for each grant of another package's tool that is not installed on this machine."""
    for agent in manifest.agents.values():
        for grant in agent.access:
            if is_foreign(grant, manifest) and (reason := _why_foreign_unresolved(grant, manifest)):
                yield f"the agent {agent.id!r} is granted {grant}, which leads nowhere. {reason}"


def is_foreign(grant: Grant, manifest: Manifest) -> bool:
    """Whether a grant is of another package's tool."""
    return grant.kind == "pkg" and (manifest.package is None or grant.owner != manifest.package.name)


def no_such_server(name: str, manifest: Manifest) -> str:
    return f"There is no [mcp_servers.{name}] table.{did_you_mean(name, manifest.mcp_servers) or ' Add one.'}"


def _why_unresolved(grant: Grant, manifest: Manifest, entries: Mapping[str, Entry]) -> str | None:
    if grant.kind == "mcp":
        return None if grant.owner in manifest.mcp_servers else no_such_server(grant.owner, manifest)
    if grant.tool in entries:
        return None
    if grant.kind == "pkg":
        return f"The package has no such tool.{did_you_mean(grant.tool, entries)}"
    from notebook_tools.builtin import stock_tools

    stock = [tool.name for tool in stock_tools()]
    if grant.tool in stock:
        return None
    return (
        f"A plain name is a tool of this package or a stock tool.{did_you_mean(grant.tool, [*entries, *stock])} "
        "Another package's is written pkg:<package>/<tool>."
    )


def _why_foreign_unresolved(grant: Grant, manifest: Manifest) -> str | None:
    try:
        entries = installed_package(grant.owner).entries
    except ToolError as error:
        own = f"This package is {manifest.package.name!r}. " if manifest.package else ""
        return f"{own}{error}"
    return None if grant.tool in entries else f"That package has no such tool.{did_you_mean(grant.tool, entries)}"
