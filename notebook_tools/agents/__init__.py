"""A small agent to see a model use a tool, and evaluators to check both."""

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.evaluation.evaluator import Evaluator
from notebook_tools.agents.evaluation.report import Case, Report
from notebook_tools.agents.run import AgentError, Run
from notebook_tools.agents.scripted import ScriptedModel

__all__ = ["Agent", "AgentError", "Case", "Evaluator", "Report", "Run", "ScriptedModel"]
