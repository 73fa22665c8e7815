"""Tools and checks that the tests of providers and frameworks share."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import PIL.Image

from notebook_tools import DomainError, InjectedArg, NativePy, Toolset, tool

KEY = "sk-live-4f9a8b7c6d5e4f3a2b1c"
CASES = [
    case
    for case in json.loads((Path(__file__).parents[1] / "core" / "tool_cases.json").read_text(encoding="utf-8"))
    if not case.get("refused")
]


def tool_of(case):
    made = NativePy.createFromPySrc(pySrc=case["src"], toolName=case["tool"])
    return made.updateNonLlmKwargs([InjectedArg(name, value) for name, value in case.get("inject", {}).items()])


def shop():
    """A toolset, and the list of what its tools have done."""
    done = []

    @tool(action="read", nonLlmKwargs=[InjectedArg("api_key", KEY)])
    def price(item: str, api_key: str, count: int = 1) -> str:
        """The price of some items."""
        done.append(("price", item))
        if item == "unicorn":
            raise DomainError("NOT_SOLD", f"Nothing found with {api_key}.")
        return f"{count * 3} EUR"

    @tool(action="write_or_delete")
    async def cancel(order: int) -> str:
        """Cancel an order."""
        done.append(("cancel", order))
        return "cancelled"

    @tool(action="read")
    def photo():
        """A picture of the shop."""
        return PIL.Image.new("RGB", (2, 2))

    @tool(nonLlmKwargs=[InjectedArg("user", noDefaults=True)])
    def whoami(user: str) -> str:
        return user

    return Toolset([price, cancel, photo, whoami]), done


@cache
def _adapter(kind):
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def fits(kind, value):
    """Validate against one of an SDK's types, unknown keys and lazily checked iterables included."""

    def drain(part):
        for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list | Iterator) else ():
            drain(inner)

    drain(_adapter(kind).validate_python(value, extra="forbid"))


@cache
def _converse():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    return ServiceModel(Loader().load_service_model("bedrock-runtime", "service-2")).operation_model("Converse")


def fits_bedrock(**request):
    from botocore.validate import validate_parameters

    validate_parameters({"modelId": "model", **request}, _converse().input_shape)
