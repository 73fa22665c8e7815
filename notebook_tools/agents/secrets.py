"""Learning a tool's secrets before it is called, so that they can be masked from the first request on."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from notebook_tools.core.credentials import is_credential_name
from notebook_tools.core.injection import InjectedArg
from notebook_tools.tools.tool import Tool


def make_secrets(tool: Tool, injected: Mapping[str, Any] | None) -> None:
    """Run the factories of hidden arguments that are known to be secret. A failure is left for the call to report."""
    spec = tool.definition.spec

    def is_wanted(argument: InjectedArg) -> bool:
        by_name = argument.secret is None and is_credential_name(argument.name)
        secret = by_name or argument.is_secret(spec.redact_fields)
        return argument.factory is not None and secret and argument.name not in (injected or ())

    for name in [argument.name for argument in spec.nonLlmKwargs if is_wanted(argument)]:
        with suppress(Exception):
            tool.call_path.supplier.withheld[name].made()  # type: ignore[misc]
