"""The agents of this process, for the gallery, and what tells them that a tool has changed."""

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
    """Make `agent` the live one of its name, for as long as something holds it. Those with no name are kept apart."""
    _agents[agent.instance or agent.name] = agent


def live_agents() -> "list[Agent]":
    """The latest agent of each name, and all that have none."""
    return list(_agents.values())
