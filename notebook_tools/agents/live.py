"""The agents of this process, for the gallery."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from notebook_tools.agents.agent import Agent

_agents: "WeakValueDictionary[str, Agent]" = WeakValueDictionary()


def register(agent: "Agent") -> None:
    """Make `agent` the live one of its name, for as long as something holds it."""
    _agents[agent.name] = agent


def live_agents() -> "list[Agent]":
    """The latest agent of each name."""
    return list(_agents.values())
