"""The tools of an agent as a run sees them: which the model is shown, what is injected, and what is secret."""

from collections.abc import Mapping, Sequence
from typing import Any

from notebook_tools.agents.secrets import make_secrets
from notebook_tools.core.collector import Variables
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.policy import Governor
from notebook_tools.core.schema import masked_schema
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.project import environment_of, project_root
from notebook_tools.tools.tool import Tool, collector_of
from notebook_tools.tools.toolset import Toolset, no_such_tool
from notebook_tools.workers.installed import distinct

Overrides = Mapping[str, Mapping[str, Any]]


class AgentTools:
    """An agent's tools with its filters applied. It is computed once, and reused until a tool or a filter changes.

    Attributes:
        tools: All of the agent's tools, by name.
        permitted: The tools that the filters allow, by name.
        fields: The `redact_fields` of all the tools together, since a model can send one tool's field to another.
    """

    def __init__(self, tools: Sequence[Tool], governor: Governor) -> None:
        for item in tools:
            Toolset([item])  # raises a helpful error if the item is not a tool
        self.tools = {tool.name: tool for tool in Toolset(distinct(tools))}
        self.permitted = {tool.name: tool for tool in governor.permitted(self.tools.values())}
        self.fields = frozenset(field.lower() for tool in tools for field in tool.definition.spec.redact_fields)
        self._with_hidden_arguments = [tool for tool in self.tools.values() if tool.definition.spec.nonLlmKwargs]
        self._code_secrets: list[str] | None = None
        self._environments: set[Variables] = set()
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
        """The current secrets of all the tools and their environments. The first call runs the factories of secrets."""
        if self._code_secrets is None:
            for name, tool in self.permitted.items():
                make_secrets(tool, overrides.get(name))
            self._code_secrets = [text for tool in self.tools.values() for text in collector_of(tool).of_code()]
            self._environments = {
                environment_of(project_root()),
                *(collector_of(t).environment() for t in self._with_hidden_arguments),
            }
        changing = {*self._with_hidden_arguments, *(self.tools[name] for name in overrides)}
        own = [text for tool in changing for text in collector_of(tool).own(overrides.get(tool.name))]
        return [
            *self._code_secrets,
            *own,
            *(text for environment in self._environments for text in environment.secrets()),
        ]

    def held(self, overrides: Overrides) -> list[str]:
        """The secrets that the tools themselves hold now. Unlike `secrets`, this runs no factory."""
        return [text for name, tool in self.tools.items() for text in collector_of(tool).own(overrides.get(name))]

    def offered(self, secrets: frozenset[str]) -> list[dict[str, Any]]:
        """The name, description and schema of each permitted tool, with `secrets` masked."""
        if self._offered is None or self._offered[0] != secrets:
            self._offered = (
                secrets,
                [_masked_definition(tool.definition.offered(), secrets) for tool in self.permitted.values()],
            )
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


def _masked_definition(definition: Definition, secrets: frozenset[str]) -> dict[str, Any]:
    """A tool's definition with `secrets` masked: its description or defaults may hold another tool's secret."""
    parameters = masked_schema(definition.parameters, secrets)
    description = mask_answer(definition.description, secrets)
    return {"name": definition.name, "description": description, "parameters": parameters}
