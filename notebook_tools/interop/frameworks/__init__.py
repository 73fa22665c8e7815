"""Tools as the native objects of agent frameworks. No framework validates the arguments: our call path does."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.extras import require
from notebook_tools.core.policy import Governor, PolicyHooks
from notebook_tools.core.results import ToolResult
from notebook_tools.core.schema import copy_json
from notebook_tools.interop.images import fitted
from notebook_tools.interop.providers import ExportError, schema_for
from notebook_tools.interop.strict import OPENAI
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset, hidden_by

_LIBRARIES = {
    "langchain": ("langchain_core", "langchain"),
    "pydantic-ai": ("pydantic_ai", "pydantic-ai-slim"),
    "openai-agents": ("agents", "openai-agents"),
}


class Exported:
    """A tool, with the schema, policy and injected values that a framework's adapter needs.

    Attributes:
        asks: Whether the framework must get each call approved. False if the hooks have their own approval callback.
    """

    def __init__(
        self,
        tool: Tool,
        tools: Toolset,
        schema: JsonSchema,
        strict: bool,
        injected: Mapping[str, Any],
        hooks: PolicyHooks | None,
    ) -> None:
        self.name, self.description, self.schema, self.strict = tool.name, tool.description, schema, strict
        self._tool, self._injected, self._governor = tool, injected, partial(Governor, hooks, beside=tools)
        gated = hooks and hooks.approval_gate and hooks.approval_gate.approval_callback is not None
        self.asks = not gated and Governor(hooks).needs_approval(tool)

    def invoke(self, arguments: Any, approved: bool, *contexts: Any) -> ToolResult:
        """Run a call under the policy. `contexts` are the objects that the application gave the framework's run."""
        governor = self._governor(approved=approved)
        return _for_a_model(governor.invoke(self._tool, arguments, self._hidden_values(contexts)))

    async def ainvoke(self, arguments: Any, approved: bool, *contexts: Any) -> ToolResult:
        governor = self._governor(approved=approved)
        return _for_a_model(await governor.ainvoke(self._tool, arguments, self._hidden_values(contexts)))

    def _hidden_values(self, contexts: Sequence[Any]) -> dict[str, Any]:
        """Values for the hidden arguments that the caller supplies.

        Each is looked up in `contexts`, as a key or an attribute, by the argument's name or else by its claim's name.
        """
        values = {}
        for argument in (each for each in self._tool.nonLlmKwargs if each.noDefaults or each.caller):
            found = (
                _member(context, name) for context in contexts for name in (argument.name, argument.caller) if name
            )
            if (value := next((each for each in found if each is not None), None)) is not None:
                values[argument.name] = value
        return {**values, **self._injected}

    def __repr__(self) -> str:
        return f"Exported({self.name})"


def _member(context: Any, name: str) -> Any:
    value = context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
    return None if inspect.isroutine(value) else value


def _for_a_model(result: ToolResult) -> ToolResult:
    if not result.images:
        return result
    text, images = fitted(result)
    return ToolResult(text, None, images, result.error, masked=result.masked)


def adapt(
    tools: Toolset, target: str, strict: bool, injected: Mapping[str, Any] | None, hooks: PolicyHooks | None
) -> list[Any]:
    """The framework's object for each tool. Strict schemas are in OpenAI's form."""
    library, package = _LIBRARIES[target]
    require(library, package=package)
    native = import_module(f"{__name__}.{target.replace('-', '_')}").native
    schemas = [schema_for(tool.definition.offered(), OPENAI if strict else None) for tool in tools]
    if problems := [problem for _, found in schemas for problem in found]:
        raise ExportError.of(target, problems)
    return [
        native(Exported(tool, tools, copy_json(schema), strict, hidden_by(tool, injected), hooks))
        for tool, (schema, _) in zip(tools, schemas, strict=True)
    ]
