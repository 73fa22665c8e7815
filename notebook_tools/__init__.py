"""Write a function in a notebook cell; get a tool that any LLM agent can call.

Names are imported on first use, so a program pays only for the parts that it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from notebook_tools.agents import Agent as Agent
    from notebook_tools.agents import AgentError as AgentError
    from notebook_tools.agents import Evaluator as Evaluator
    from notebook_tools.agents import ScriptedModel as ScriptedModel
    from notebook_tools.core.context import Ctx as Ctx
    from notebook_tools.core.definition import ToolPermission as ToolPermission
    from notebook_tools.core.errors import DomainError as DomainError
    from notebook_tools.core.errors import ToolError as ToolError
    from notebook_tools.core.identity import act_as as act_as
    from notebook_tools.core.identity import acting_as as acting_as
    from notebook_tools.core.injection import InjectedArg as InjectedArg
    from notebook_tools.core.policy import ApprovalGate as ApprovalGate
    from notebook_tools.core.policy import PolicyHooks as PolicyHooks
    from notebook_tools.core.policy import ToolFilter as ToolFilter
    from notebook_tools.core.results import ToolResult as ToolResult
    from notebook_tools.jupyter.gallery import Gallery as Gallery
    from notebook_tools.jupyter.magics import load_ipython_extension as load_ipython_extension
    from notebook_tools.publishing.registry import Registry as Registry
    from notebook_tools.publishing.support import load_saved as load_saved
    from notebook_tools.publishing.support import project_path as project_path
    from notebook_tools.publishing.support import restore as restore
    from notebook_tools.tools.c3 import c3 as c3
    from notebook_tools.tools.decorator import tool as tool
    from notebook_tools.tools.method import C3Method as C3Method
    from notebook_tools.tools.native import NativePy as NativePy
    from notebook_tools.tools.tool import Tool as Tool
    from notebook_tools.tools.toolset import Toolset as Toolset

_HOMES = {
    "Agent": "agents",
    "AgentError": "agents",
    "ApprovalGate": "core.policy",
    "C3Method": "tools.method",
    "Ctx": "core.context",
    "DomainError": "core.errors",
    "Evaluator": "agents",
    "Gallery": "jupyter.gallery",
    "InjectedArg": "core.injection",
    "NativePy": "tools.native",
    "PolicyHooks": "core.policy",
    "Registry": "publishing.registry",
    "ScriptedModel": "agents",
    "Tool": "tools.tool",
    "ToolError": "core.errors",
    "ToolFilter": "core.policy",
    "ToolPermission": "core.definition",
    "ToolResult": "core.results",
    "Toolset": "tools.toolset",
    "act_as": "core.identity",
    "acting_as": "core.identity",
    "c3": "tools.c3",
    "load_ipython_extension": "jupyter.magics",
    "load_saved": "publishing.support",
    "project_path": "publishing.support",
    "restore": "publishing.support",
    "tool": "tools.decorator",
}

if not TYPE_CHECKING:
    __all__ = [name for name in _HOMES if name not in ("Gallery", "load_ipython_extension")]  # those need an extra

    def __getattr__(name: str) -> Any:
        if name in ("builtin", "safety"):
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
