"""Export and `respond` as a toolset grows, beside LangChain's converter and its tool calls."""

import json
import os
from dataclasses import replace
from functools import partial
from typing import Literal

from notebook_tools import Toolset, tool
from notebook_tools.interop.providers import export_definitions
from tests.benchmarks.harness import race

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"

PEER_LIMIT = 1000  # beyond this, making the peer's tools takes minutes


def forecast(town: str, days: int = 3, unit: Literal["C", "F"] = "C") -> str:
    """The weather in a town."""
    return f"{town}: {days} days in {unit}"


def compare(count):
    from langchain_core.tools import StructuredTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    names = [f"forecast_{n}" for n in range(count)]
    ours = Toolset(tool(name)(forecast) for name in names)
    theirs = {name: StructuredTool.from_function(forecast, name=name) for name in names if count <= PEER_LIMIT}

    def convert(strict):
        return [convert_to_openai_tool(made, strict=strict or None) for made in theirs.values()]

    for strict in (False, True):
        yield race(
            f"Export {count:,} tools to OpenAI again{', strict' * strict}",
            partial(ours.export, "openai-responses", strict),
            {"langchain-core": partial(convert, strict)} if theirs else None,
            check=lambda exported: len(exported) == count,
            rounds=5,
        )

    def first_export():
        return export_definitions([replace(made.definition) for made in ours], "openai-responses", strict=True)

    yield race(f"Export {count:,} new tools, strict", first_export, check=lambda got: len(got) == count, rounds=5)

    call = {"id": "c", "type": "function", "function": {"name": names[-1], "arguments": '{"town": "Oslo"}'}}
    reply = {"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}]}

    def answer():
        name, arguments = call["function"].values()
        message = theirs[name].invoke({"type": "tool_call", "id": "c", "name": name, "args": json.loads(arguments)})
        return [{"content": message.content}]

    yield race(
        f"`respond` to one call, {count:,} tools",
        partial(ours.respond, reply),
        {"langchain-core": answer} if theirs else None,
        check=lambda messages: messages[0]["content"] == "Oslo: 3 days in C",
        calls=200,
    )


def rows():
    for count in (10, 1000, 10_000):
        yield from compare(count)
