"""A project's agents, for the gallery's Agents tab."""

from collections.abc import Collection, Hashable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from notebook_tools.agents import Agent
from notebook_tools.agents.live import live_agents
from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.run_position import running_shell
from notebook_tools.core.secrets import secrets_in
from notebook_tools.jupyter.gallery_index import registry_of, stock
from notebook_tools.packages.checks import is_foreign
from notebook_tools.store.installed import installed_packages
from notebook_tools.store.manifest import Grant, Manifest, check
from notebook_tools.store.project import environment_of
from notebook_tools.store.traces import recent_runs

Data = dict[str, Any]

_RUNS = 5
_RUN_FIELDS = ("id", "started", "prompt", "outcome", "ok", "seconds")


def agents_of(root: Path, live: list[Agent]) -> Data:
    """Each agent with its recent runs: the live ones, the declared ones, then those known only by their runs."""
    problems: list[str] = []
    runs = recent_runs(root, _RUNS, [agent.instance for agent in live if agent.instance])
    found = {agent.instance or agent.name: _live(agent, problems) for agent in live}
    for agent in _declared(root, problems):
        found.setdefault(agent["name"], agent)
    for name, (latest, *_) in runs.items():
        where = "the runs of other agents that had no name" if latest.instance else "from its runs"
        found.setdefault(name, _agent(name, "" if latest.instance else latest.model, "", where, None))
    secrets = environment_of(root).secrets()
    for name, agent in found.items():
        agent["key"] = name
        agent["mission"] = mask_answer(agent["mission"], secrets)
        agent["runs"] = [{field: getattr(run, field) for field in _RUN_FIELDS} for run in runs.get(name, ())]
    return {"agents": list(found.values()), "problems": problems}


def live_version() -> Hashable:
    """A value that changes with this kernel's agents. Filters count by their text, as they can be edited in place."""
    rules = ((agent, [agent.tool_filter, getattr(agent.hooks, "tool_filter", None)]) for agent in live_agents())
    return tuple((id(agent), agent.mission, repr(filters), *map(id, agent.tools)) for agent, filters in rules)


def _live(agent: Agent, problems: list[str]) -> Data:
    try:
        tools, secrets = list(agent.reachable()), agent.reach().held(agent.nonLlmToolKwargs)
    except ToolError as error:
        tools, secrets = None, secrets_in("", agent.nonLlmToolKwargs)
        problems.append(str(error))
    shell = running_shell()
    variables = shell.user_ns if agent.instance and shell else {}
    name = next((name for name, value in variables.items() if value is agent and name[0] != "_"), agent.name)
    where = "unnamed, in this kernel" if agent.instance else "in this kernel"
    return _agent(name, agent.model_name, mask_answer(agent.mission, secrets), where, tools)


def _declared(root: Path, problems: list[str]) -> Iterator[Data]:
    try:
        (manifest, faults), published = check(registry_of(root).tables), registry_of(root).entries
    except ToolError:  # the gallery already shows why the registry cannot be read
        manifest, faults, published = Manifest(), [], {}
    problems += [f"tools.toml: {fault}" for fault in faults]
    places = {"tools.toml": (manifest, published)}
    places |= {f"package {each.name}": (each.manifest, each.entries) for each in installed_packages()}
    for place, (declarations, own) in places.items():
        for agent in declarations.agents.values():
            missing = [str(grant) for grant in agent.access if not _exists(grant, declarations, own, root)]
            reached = [str(grant) for grant in agent.access if str(grant) not in missing]
            yield _agent(agent.id, agent.model, agent.mission, f"declared in {place}", reached) | {"missing": missing}


def _exists(grant: Grant, manifest: Manifest, own: Collection[str], root: Path) -> bool:
    """Whether a granted tool may exist. Nothing is run, so a plugin or an MCP server is assumed to have any tool."""
    if grant.kind == "mcp":
        return grant.owner in manifest.mcp_servers
    installed = [(package.name, name) for package in installed_packages() for name in package.entries]
    if is_foreign(grant, manifest):
        return (grant.owner, grant.tool) in installed
    if grant.tool in own or grant.kind:
        return grant.tool in own
    has_plugins = any(root.glob("plugins/*/tools.py")) or bool(entry_points(group="notebook_tools"))
    return has_plugins or f"stock:{grant.tool}" in stock() or any(name == grant.tool for _, name in installed)


def _agent(name: str, model: str | None, mission: str | None, where: str, tools: list[str] | None) -> Data:
    """One agent as the Agents tab takes it. `tools` is None if they are not known."""
    return {
        "name": name,
        "model": model or "",
        "mission": mask_answer(mission or "", secrets_in("", mission)),
        "where": where,
        "tools": tools,
        "missing": [],
    }
