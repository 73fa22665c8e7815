"""Learning a tool's secrets before it is called, so that they can be masked from the first request on."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from notebook_tools.core.errors import ToolError
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.secrets import is_credential_name
from notebook_tools.publishing.registry import PublishedTool
from notebook_tools.store.project import environment
from notebook_tools.tools.tool import Tool


def secrets_of(tool: Tool, injected: Mapping[str, Any] | None) -> list[str]:
    """The secrets that a call would hold. Runs no factory, and does not load a published tool."""
    if not isinstance(tool, PublishedTool) or tool.edited:
        return tool.call_path.supplier.secrets(injected)
    spec, found = tool.definition.spec, []
    for argument in spec.nonLlmKwargs:
        text = environment(tool.root).get(argument.env, "") if argument.env else ""
        values = [text, (injected or {}).get(argument.name)]
        with suppress(ValueError):
            values.append(from_json(text))
        found += [secret for value in values for secret in argument.secrets(value, spec.redact_fields)]
    return found


def make_secrets(tool: Tool, injected: Mapping[str, Any] | None) -> list[str]:
    """Run the factories whose values are known to be secret. One that fails will fail again in the call."""
    spec = tool.definition.spec

    def is_wanted(argument: InjectedArg) -> bool:
        by_name = argument.secret is None and is_credential_name(argument.name)
        secret = by_name or argument.is_secret(spec.redact_fields)
        return argument.factory is not None and secret and argument.name not in (injected or ())

    wanted = [argument.name for argument in spec.nonLlmKwargs if is_wanted(argument)]
    for name in wanted:
        with suppress(Exception):
            tool.call_path.supplier.withheld[name].made()  # type: ignore[misc]
    return secrets_after_call(tool, injected) if wanted else []


def secrets_after_call(tool: Tool, injected: Mapping[str, Any] | None) -> list[str]:
    """The secrets of a tool whose code is loaded and whose factories have run; none if it could not be loaded."""
    try:
        return tool.call_path.supplier.secrets(injected)
    except ToolError:
        return []
