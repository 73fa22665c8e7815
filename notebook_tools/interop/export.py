"""`Toolset.export`: JSON for a provider, or live objects for a framework."""

from collections.abc import Mapping
from typing import Any

from notebook_tools.core.policy import Governor, PolicyHooks
from notebook_tools.interop.frameworks import adapt
from notebook_tools.interop.providers import FRAMEWORKS, ExportError, export_definitions
from notebook_tools.tools.toolset import Toolset


def export(
    tools: Toolset, target: str, strict: bool, injected: Mapping[str, Any] | None, hooks: PolicyHooks | None
) -> list[Any]:
    """The list that `target` takes as its tools, without those that the hooks filter out."""
    if injected and target not in FRAMEWORKS:
        raise ExportError(f"An export to {target} is only data. Give injected values to respond().")
    tools.check_injected(injected)
    if hooks is not None:
        tools = Toolset(Governor(hooks).permitted(list(tools)))
    if target in FRAMEWORKS:
        return adapt(tools, target, strict, injected, hooks)
    return export_definitions([tool.definition for tool in tools], target, strict)
