"""A project's agents, for the gallery's Agents tab."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.secrets import secrets_in
from notebook_tools.jupyter.view.shelf import registry_of
from notebook_tools.store.installed import installed_packages
from notebook_tools.store.manifest import Manifest, check
from notebook_tools.store.project import environment_of
from notebook_tools.store.traces import recent_runs

if TYPE_CHECKING:
    from notebook_tools.agents import Agent

Data = dict[str, Any]

_RUNS = 5
_RUN_FIELDS = ("id", "started", "prompt", "outcome", "ok", "seconds")


def agents_of(root: Path, live: "list[Agent]") -> Data:
    """Each agent with its recent runs: the live ones, the declared ones, then those known only by their runs."""
    problems: list[str] = []
    runs = recent_runs(root, _RUNS)
    found: dict[str, Data] = {}
    for agent in (*(_live(agent, problems) for agent in live), *_declared(root, problems)):
        found.setdefault(agent["name"], agent)
    for name, (latest, *_) in runs.items():
        found.setdefault(name, _agent(name, latest.model, "", "from its runs", None))
    secrets = environment_of(root).secrets()
    for name, agent in found.items():
        agent["mission"] = mask_answer(agent["mission"], secrets)
        agent["runs"] = [{field: getattr(run, field) for field in _RUN_FIELDS} for run in runs.get(name, ())]
    return {"agents": list(found.values()), "problems": problems}


def live_agents() -> "list[Agent]":
    """The agents of this kernel. If their module was never imported there are none, and it need not be."""
    module = sys.modules.get("notebook_tools.agents.live")
    return module.live_agents() if module else []


def _live(agent: "Agent", problems: list[str]) -> Data:
    try:
        tools, secrets = list(agent.reachable()), agent.reach().held(agent.nonLlmToolKwargs)
    except ToolError as error:
        tools, secrets = None, secrets_in("", agent.nonLlmToolKwargs)
        problems.append(str(error))
    return _agent(agent.name, agent.model_name, mask_answer(agent.mission, secrets), "in this kernel", tools)


def _declared(root: Path, problems: list[str]) -> Iterator[Data]:
    try:
        manifest, faults = check(registry_of(root).tables)
    except ToolError:  # the gallery shows this one already
        manifest, faults = Manifest(), []
    problems += [f"tools.toml: {fault}" for fault in faults]
    places = {"tools.toml": manifest} | {f"package {each.name}": each.manifest for each in installed_packages()}
    for place, declarations in places.items():
        for agent in declarations.agents.values():
            yield _agent(agent.id, agent.model, agent.mission, f"declared in {place}", list(map(str, agent.access)))


def _agent(name: str, model: str | None, mission: str | None, where: str, tools: list[str] | None) -> Data:
    """`tools` is None where they are not known."""
    return {
        "name": name,
        "model": model or "",
        "mission": mask_answer(mission or "", secrets_in("", mission)),
        "where": where,
        "tools": tools,
    }
