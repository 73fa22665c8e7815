"""`Toolset.export`: JSON for a provider, or live objects for a framework."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from notebook_tools.interop.providers import FRAMEWORKS, ExportError, export_definitions

if TYPE_CHECKING:
    from notebook_tools.core.policy import PolicyHooks
    from notebook_tools.tools.toolset import Toolset


def export(
    tools: "Toolset", target: str, strict: bool, injected: Mapping[str, Any] | None, hooks: "PolicyHooks | None"
) -> list[Any]:
    """The list that `target` takes as its tools."""
    if target in FRAMEWORKS:
        from notebook_tools.interop.frameworks import adapt

        return adapt(tools, target, strict, injected, hooks)
    if injected or hooks:
        raise ExportError(f"An export to {target} is only data. Give injected values and hooks to respond().")
    return export_definitions([tool.definition for tool in tools], target, strict)
