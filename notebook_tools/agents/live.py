"""The agents of this process, for the gallery, and a counter from which they learn that a tool has changed."""

from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from notebook_tools.tools import catalogue

if TYPE_CHECKING:
    from notebook_tools.agents.agent import Agent

_agents: "WeakValueDictionary[str, Agent]" = WeakValueDictionary()

revision = 0
"""Grows whenever any tool is made, run again or edited."""


def _count_change(_: object) -> None:
    global revision
    revision += 1


catalogue.subscribe(_count_change)


def register(agent: "Agent") -> None:
    """Record `agent` by weak reference, replacing any of the same name. Unnamed agents are keyed by `instance`."""
    _agents[agent.instance or agent.name] = agent


def live_agents() -> "list[Agent]":
    """The latest agent of each name, and every unnamed agent."""
    return list(_agents.values())
