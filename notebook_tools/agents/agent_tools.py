"""The tools of an agent as a run sees them: which the model is shown, what is injected, and what is secret."""

from collections.abc import Mapping, Sequence
from typing import Any

from notebook_tools.agents.secrets import make_secrets
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.policy import Governor
from notebook_tools.core.schema import map_written
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.project import environment_of, project_root
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.tools.toolset import Toolset, no_such_tool
from notebook_tools.workers.installed import distinct

Overrides = Mapping[str, Mapping[str, Any]]


class Reach:
    """Worked out once, and used until a tool or a filter changes.

    Attributes:
        tools: All of the agent's, by name.
        permitted: Those that the filters allow.
        fields: The `redact_fields` of them all, since a model can send one tool's field to another.
    """

    def __init__(self, tools: Sequence[Tool], governor: Governor) -> None:
        for item in tools:
            Toolset([item])  # says what is wrong with one that is no tool
        self.tools = {tool.name: tool for tool in Toolset(distinct(tools))}
        self.permitted = {tool.name: tool for tool in governor.permitted(self.tools.values())}
        self.fields = frozenset(field.lower() for tool in tools for field in tool.definition.spec.redact_fields)
        self._hiding = [tool for tool in self.tools.values() if tool.definition.spec.nonLlmKwargs]
        self._at_first: list[str] | None = None
        self._offered: tuple[frozenset[str], list[dict[str, Any]]] | None = None

    def check(self, overrides: Overrides) -> None:
        """Refuse `nonLlmToolKwargs` that would silently do nothing."""
        if not isinstance(overrides, Mapping) or not all(isinstance(v, Mapping) for v in overrides.values()):
            raise ToolError('nonLlmToolKwargs takes values for each tool: {"tool name": {"argument": value}}.')
        problems = []
        for name, values in overrides.items():
            if name not in self.tools:
                problems.append(no_such_tool(name, self.tools))
            else:
                problems += filter(None, (injection_problem(self.tools[name], argument) for argument in values))
        if problems:
            raise ToolError("nonLlmToolKwargs: " + "\n".join(problems))

    def secrets(self, overrides: Overrides) -> list[str]:
        """The secrets of all the tools, as they are now."""
        if self._at_first is None:
            for name, tool in self.permitted.items():
                make_secrets(tool, overrides.get(name))
            self._at_first = [text for tool in self.tools.values() for text in collector_of(tool).of_code()]
            self._environments = {
                environment_of(project_root()),
                *(collector_of(t).environment() for t in self._hiding),
            }
        changing = {*self._hiding, *(self.tools[name] for name in overrides)}
        own = [text for tool in changing for text in collector_of(tool).own(overrides.get(tool.name))]
        return [*self._at_first, *own, *(text for environment in self._environments for text in environment.secrets())]

    def held(self, overrides: Overrides) -> list[str]:
        """As `secrets`, without running any factory."""
        return [text for name, tool in self.tools.items() for text in collector_of(tool).own(overrides.get(name))]

    def offered(self, secrets: frozenset[str]) -> list[dict[str, Any]]:
        """What the model is told of the permitted tools."""
        if self._offered is None or self._offered[0] != secrets:
            self._offered = (secrets, [_shown(tool.definition.offered(), secrets) for tool in self.permitted.values()])
        return self._offered[1]


def injection_problem(tool: Tool, argument: str) -> str | None:
    """Why a value for `argument` cannot be injected into a tool, if it cannot."""
    hidden = [hidden.name for hidden in tool.definition.spec.nonLlmKwargs]
    if argument in hidden or (not isinstance(tool, PublishedTool) and argument in tool.call_path.supplier.withheld):
        return None
    if argument in tool.definition.parameters.get("properties", ()):
        return f"The model supplies {argument!r} of {tool.name!r}. Hide it first, with updateNonLlmKwargs or --inject."
    return (
        f"{tool.name!r} has no hidden argument {argument!r}.{did_you_mean(str(argument), hidden)} "
        f"Hidden are: {', '.join(hidden) or 'none'}."
    )


def _shown(definition: Definition, secrets: frozenset[str]) -> dict[str, Any]:
    """One tool's secret can be in another's wording, or be the default of an argument that is not hidden."""
    schema = definition.parameters
    parameters = map_written(schema, lambda value: mask_answer(value, secrets)) if secrets else schema
    description = mask_answer(definition.description, secrets)
    return {"name": definition.name, "description": description, "parameters": parameters}
