"""Defining a tool and calling it, beside the peers."""

import asyncio
import json
import subprocess
import sys
from datetime import date
from enum import Enum
from typing import Annotated, Literal

from agents import function_tool
from agents.tool_context import ToolContext
from fastcore.funccall import get_schema
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel
from pydantic_ai import Tool as PydanticTool
from routekitai.core.tool import Tool as RouteKitTool
from smolagents import tool as smolagents_tool

from notebook_tools import InjectedArg, tool
from tests.benchmarks.harness import race


class Unit(Enum):
    KG = "kg"
    LB = "lb"


class Address(BaseModel):
    street: str
    town: str


def two():
    def add(a: int, b: int) -> int:
        """Add two numbers.

        Args:
            a: The first.
            b: The second.
        """
        return a + b

    return add


def ten():
    def ship(
        name: str,
        count: int,
        weight: float,
        fragile: bool,
        tags: list[str],
        sizes: dict[str, int],
        speed: Literal["slow", "fast"] = "slow",
        note: str | None = None,
        floors: list[int] | None = None,
        price: float = 1.0,
    ) -> str:
        """Ship a parcel.

        Args:
            name: Who gets it.
            count: How many.
            weight: In kilograms.
            fragile: Whether it breaks.
            tags: Its labels.
            sizes: Its sides.
            speed: How soon.
            note: For the driver.
            floors: Where to try.
            price: What it is worth.
        """
        return name

    return ship


def defining():
    schemas = {
        "fastcore": lambda f: get_schema(f)["input_schema"],
        "smolagents": lambda f: {"properties": smolagents_tool(f).inputs},
        "pydantic-ai": lambda f: PydanticTool(f).tool_def.parameters_json_schema,
        "langchain-core": lambda f: langchain_tool(f).tool_call_schema.model_json_schema(),
    }
    for size, make, ratio in ((2, two, 4), (10, ten, 2)):
        # fastcore has no schema for some of the ten types.
        peers = {n: lambda s=s, make=make: s(make()) for n, s in schemas.items() if size == 2 or n != "fastcore"}
        yield race(
            f"Function to schema, {size} arguments",
            lambda make=make: tool(make()).parameters,
            peers,
            check=lambda schema, size=size: len(schema["properties"]) == size,
            ratio=ratio,
            calls=40,
        )


def routekit(model, function):
    class Peer(RouteKitTool):
        async def run(self, input):
            return function(input)

    peer = Peer(name="peer", description="A peer.", input_model=model)

    async def text_to_text(text):
        return json.dumps(await peer.execute(**json.loads(text)))

    return text_to_text


def calling(job, function, model, on_model, arguments, count, ratio):
    """Every contender loops inside one running event loop, so that none pays for starting it."""
    text, expected = json.dumps(arguments), str(function(**arguments))
    ours, routed, agents = tool(function), routekit(model, on_model), function_tool(function)
    context = ToolContext(None, tool_name=agents.name, tool_call_id="1", tool_arguments=text)
    loop = asyncio.new_event_loop()

    def plainly():
        for _ in range(count):
            result = ours.invoke(text).text
        return result

    def awaiting(call):
        async def repeat():
            for _ in range(count):
                result = await call(text)
            return str(getattr(result, "text", result))

        return lambda: loop.run_until_complete(repeat())

    async def in_a_cell():
        return plainly()

    peers = {"routekitai": awaiting(routed), "openai-agents": awaiting(lambda t: agents.on_invoke_tool(context, t))}
    options = {"check": expected.__eq__, "per_call": count}
    yield race(f"`invoke`, {job}", plainly, peers, ratio=ratio, **options)
    if count > 100:
        yield race(f"`invoke` in a cell, {job}", lambda: loop.run_until_complete(in_a_cell()), peers, **options)
        yield race(f"`ainvoke`, {job}", awaiting(ours.ainvoke), peers, **options)


class Pair(BaseModel):
    a: int
    b: int


class Numbers(BaseModel):
    values: list[int]


class Delivery(BaseModel):
    to: Address
    on: date
    unit: Unit
    parcels: Literal[1, 2, 3]


class Deliveries(BaseModel):
    deliveries: list[Delivery]


class Text(BaseModel):
    text: str


def last(values: list[int]) -> int:
    return values[-1]


def parcels(deliveries: list[Delivery]) -> int:
    return sum(getattr(delivery, "parcels", 2) for delivery in deliveries)


def length(text: str) -> int:
    return len(text)


def with_a_secret():
    @tool(nonLlmKwargs=[InjectedArg("api_key", "0123456789abcdef")])
    def greet(name: Annotated[str, "Who"], api_key: str) -> dict:
        return {"greeting": f"Hello, {name}"}

    yield race(
        "`invoke`, masking an injected secret",
        lambda: greet.invoke('{"name": "you"}'),
        check=lambda r: r.ok,
        calls=1000,
    )


STARTS = {
    "ours": "from notebook_tools import tool\n@tool\n{function}\nprint(add.parameters)",
    "routekitai": (
        "from pydantic import BaseModel\nfrom routekitai.core.tool import Tool\n"
        "class Pair(BaseModel):\n    a: int\n    b: list[int]\n"
        "class Add(Tool):\n    async def run(self, input): ...\n"
        "print(Add(name='add', description='Add.', input_model=Pair).parameters)"
    ),
    "langchain-core": "from langchain_core.tools import tool\n@tool\n{function}\nprint(add.args)",
}


def starting():
    def script(name):
        code = STARTS[name].format(function="def add(a: int, b: list[int]):\n    'Add.'")
        return lambda: subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout

    peers = {name: script(name) for name in STARTS if name != "ours"}
    job = "New process: import, define, print schema"
    yield race(job, script("ours"), peers, check=lambda out: "'integer'" in out, ratio=1, rounds=9)


def rows():
    yield from defining()
    yield from calling("JSON text to text", two(), Pair, lambda m: m.a + m.b, {"a": 2, "b": 3}, 1000, 2)
    numbers = {"values": list(range(100_000, 225_000))}
    yield from calling("1 MB list", last, Numbers, lambda m: last(m.values), numbers, 2, 2)
    delivery = {"to": {"street": "1 Mill Lane", "town": "Eastby"}, "on": "2030-01-31", "unit": "kg", "parcels": 2}
    many = {"deliveries": [delivery] * 10_000}
    yield from calling("1 MB of nested records", parcels, Deliveries, lambda m: parcels(m.deliveries), many, 1, None)
    yield from calling("10 MB of text", length, Text, lambda m: len(m.text), {"text": "word " * 2_000_000}, 1, None)
    yield from with_a_secret()
    yield from starting()
