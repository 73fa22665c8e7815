"""Definitions in the form that each provider's API takes as tools. This runs none of a tool's code."""

import json
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from notebook_tools.core.definition import Definition, JsonSchema
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.core.schema import walk
from notebook_tools.interop.mcp.listing import listing
from notebook_tools.interop.ollama import ollama_schema
from notebook_tools.interop.strict import ANTHROPIC, OPENAI, Dialect, strict_schema, with_plain_root

Json = dict[str, Any]

_MAX_PROBLEMS = 20


class ExportError(ToolError):
    """Tools cannot be given to a target as they are."""

    @classmethod
    def of(cls, target: str, problems: Sequence[str]) -> "ExportError":
        """One error for all the problems of an export."""
        more = [f"and {len(problems) - _MAX_PROBLEMS} more."] if len(problems) > _MAX_PROBLEMS else []
        return cls("\n- ".join([f"Cannot export to {target}:", *problems[:_MAX_PROBLEMS], *more]))


class ExportWarning(UserWarning):
    """Some of a provider's models or deployments may refuse an export."""


def _openai(tool: Definition, schema: JsonSchema, strict: bool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": schema}
    return {"type": "function", "function": function | {"strict": True} if strict else function}


def _responses(tool: Definition, schema: JsonSchema, strict: bool) -> Json:
    # Without the flag, the server tries strict mode and makes optional parameters required.
    return {"type": "function", **_openai(tool, schema, False)["function"], "strict": strict}


def _anthropic(tool: Definition, schema: JsonSchema, strict: bool) -> Json:
    entry: Json = {"name": tool.name, "description": tool.description, "input_schema": schema}
    if tool.examples:
        entry["input_examples"] = tool.examples
    return entry | {"strict": True} if strict else entry


def _gemini(tool: Definition, schema: JsonSchema, strict: bool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters_json_schema": schema}


def _bedrock(tool: Definition, schema: JsonSchema, strict: bool) -> Json:
    spec: Json = {"name": tool.name, "inputSchema": {"json": schema}}
    if tool.description.strip():  # Bedrock refuses an empty description
        spec["description"] = tool.description
    return {"toolSpec": spec | {"strict": True} if strict else spec}


@dataclass(frozen=True)
class _Provider:
    """One API's form for a tool, its strict mode if it has one, and the most tools that a request may have."""

    entry: Callable[[Definition, JsonSchema, bool], Json]
    dialect: Dialect | None = None
    most: int | None = None
    most_strict: int | None = None


_PROVIDERS = {
    "openai": _Provider(_openai, OPENAI, most=128),
    "openai-responses": _Provider(_responses, OPENAI),
    "anthropic": _Provider(_anthropic, ANTHROPIC, most_strict=256),
    "gemini": _Provider(_gemini, most=512),
    "bedrock": _Provider(_bedrock, ANTHROPIC),
    "ollama": _Provider(lambda tool, schema, strict: _openai(tool, ollama_schema(schema), False)),
    "mcp": _Provider(lambda tool, schema, strict: listing(tool)),
}
TARGETS = tuple(_PROVIDERS)
"""The formats that are plain JSON."""
STRICT_TARGETS = tuple(name for name, provider in _PROVIDERS.items() if provider.dialect)
"""The JSON formats that have a strict mode."""
FRAMEWORKS = ("langchain", "pydantic-ai", "openai-agents")
"""The targets that take live tools."""


def export_definitions(definitions: Iterable[Definition], target: str, strict: bool = False) -> list[Json]:
    """The list that the target's API takes as tools. Raises one `ExportError` for all that it would refuse."""
    provider = _provider(target, strict)
    tools = [definition.offered() for definition in definitions]
    entries = [_entry(tool, target, strict) for tool in tools]
    problems = [problem for entry in entries for problem in entry.problems]
    most = provider.most or (provider.most_strict if strict else None)
    if most is not None and len(tools) > most:
        problems.append(f"There are {len(tools)} tools, and one request takes {most}. Export a smaller Toolset.")
    if problems:
        raise ExportError.of(target, problems)
    for caution in _cautions(tools, [entry.schema for entry in entries], target, strict):
        warnings.warn(caution, ExportWarning, stacklevel=4)
    copied: list[Json] = json.loads(f"[{','.join([entry.text for entry in entries])}]")
    return [{"function_declarations": copied}] if target == "gemini" and copied else copied


def strict_problems(definition: Definition, target: str = "openai") -> list[str]:
    """What the target's strict mode cannot express about this tool. Each problem names a parameter and the fix."""
    dialect = _provider(target, strict=True).dialect
    return strict_schema(definition.parameters, dialect)[1] if dialect else []


def schema_for(tool: Definition, dialect: Dialect | None) -> tuple[JsonSchema, list[str]]:
    """The tool's schema, in strict form if a dialect is given, and any problems that prevent that form."""
    if dialect is None:
        return with_plain_root(tool.parameters), []
    schema, found = strict_schema(tool.parameters, dialect)
    return schema, [f"Tool {tool.name!r} does not fit strict mode: {p} Or export it without strict." for p in found]


class _ExportedEntry(NamedTuple):
    """One tool for one target. It is kept as JSON text, since callers and their SDKs change what they are given."""

    text: str
    schema: JsonSchema
    problems: list[str]


_entries: dict[int, dict[tuple[str, bool], _ExportedEntry]] = {}


def _entry(tool: Definition, target: str, strict: bool) -> _ExportedEntry:
    """A tool's entry for a target. It is cached while the definition lives, since a loop exports on every turn."""
    known = _entries.get(id(tool))
    if known is None:
        known = _entries[id(tool)] = {}
        weakref.finalize(tool, _entries.pop, id(tool), None)
    if (target, strict) not in known:
        provider = _PROVIDERS[target]
        schema, problems = schema_for(tool, provider.dialect if strict else None)
        problems += [f"Tool {tool.name!r}: {problem}" for problem in _name_problems(tool, target)]
        known[target, strict] = _ExportedEntry(json.dumps(provider.entry(tool, schema, strict)), schema, problems)
    return known[target, strict]


def _provider(target: str, strict: bool) -> _Provider:
    if target not in _PROVIDERS:
        known = TARGETS + FRAMEWORKS
        if target in FRAMEWORKS:
            raise ExportError(f"{target} takes live tools, not JSON. In Python: Registry.open().export({target!r})")
        raise ExportError(f"There is no target {target!r}.{did_you_mean(str(target), known)} Use: {', '.join(known)}.")
    if strict and target not in STRICT_TARGETS:
        advice = ", and set the request's function calling mode to VALIDATED" if target == "gemini" else ""
        raise ExportError(f"{target} has no strict mode for a tool. Export without strict{advice}.")
    return _PROVIDERS[target]


_is_gemini_parameter = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}").fullmatch
_is_anthropic_parameter = re.compile(r"[A-Za-z0-9_.-]{1,64}").fullmatch


def _name_problems(tool: Definition, target: str) -> list[str]:
    """Problems with the names of a tool and its parameters. Only Anthropic and Gemini have rules beyond ours."""
    if target == "anthropic":
        accepts, rule = _is_anthropic_parameter, "'_', '.' or '-'"
    elif target == "gemini":
        accepts, rule = _is_gemini_parameter, "or '_', with no digit first"
    else:
        return []
    problems = [
        f"parameter {name!r} needs a name of 1 to 64 letters (A-Z, a-z), digits, {rule}. Rename it."
        for name in tool.parameters["properties"]
        if not accepts(name)
    ]
    if target == "gemini" and tool.name[0] in "-0123456789":
        problems.append("its name must start with a letter or '_'. Rename it.")
    return problems


def _cautions(tools: Sequence[Definition], schemas: Sequence[JsonSchema], target: str, strict: bool) -> list[str]:
    """Warnings about limits that depend on the model or the deployment, which an export cannot know."""
    if target.startswith("openai"):
        long = [repr(tool.name) for tool in tools if len(tool.description) > 1024]
        return [f"Azure OpenAI may refuse a description over 1,024 characters: {', '.join(long[:5])}."] if long else []
    if target != "anthropic" or not strict:
        return []
    nodes = [node for schema in schemas for node in walk(schema)]
    counts = [
        (len(tools), 20, "strict tools"),
        (sum(len(n.get("properties", ())) - len(n.get("required", ())) for n in nodes), 24, "optional parameters"),
        (sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes), 16, "unions"),
    ]
    return [
        f"This has {count} {what}, and Claude models before 5.6 take {most} in one request."
        for count, most, what in counts
        if count > most
    ]
