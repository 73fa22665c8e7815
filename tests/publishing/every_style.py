"""A notebook with every style of tool and every kind of injected value, and what its tools must answer.

`format_1/tools.toml` was published from these cells. That file is never written again: each release must open it.
"""

from pathlib import Path

FORMAT_1 = Path(__file__).with_name("format_1")
SECRETS = {
    "WEATHER_API_KEY": "planted-9f3c1e7a55d2",
    "WEATHER_PASSWORD": "planted-0b77aa41c9e3",
    "WEATHER_HEADERS": '{"Authorization": "Bearer planted-5d1e88c07f42", "Accept": "text/plain"}',
    "SHOP_PORT": "8080",
}

CELLS = [
    """\
%load_ext notebook_tools
import datetime
import json
import os
import sqlite3
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, SecretStr

from notebook_tools import C3Method, InjectedArg, NativePy, Tool, ToolPermission, Toolset, c3, tool
from shop_units import to_grams

RATE = 0.25


def with_tax(amount):
    return amount * (1 + RATE)  # the law may change


def open_database():
    database = sqlite3.connect(":memory:", check_same_thread=False)
    database.execute("create table stock as select 'pen' as item, 7 as count")
    return database
""",
    '''\
%%tool price --action read --timeout 30 --rate-limit 1000 --example '{"net": 8}' --permission none --redact pin
def price(net: Annotated[float, "The price before tax"]) -> float:
    """The price with tax, such as "10" or \'\'\'12\'\'\'.\\t"""
    return with_tax(net)
''',
    """\
%%tool values --inject tags={"b", "a"} --inject day=datetime.date(2024, 1, 31) --inject fee=Decimal("1.50") \
--inject pair=(1, None) --inject note=Path("data/note.txt") --inject file=c3.File(url="data/note.txt") \
--inject api_key="public" --not-secret api_key
def values(tags, day, fee, pair, note, file, api_key):
    kinds = [type(value).__name__ for value in (tags, fee, pair)]
    is_date = isinstance(day, datetime.date)
    return [sorted(tags), day, fee, pair, kinds, is_date, note.read_text().strip(), file.readString().strip(), api_key]
""",
    """\
@tool("weather", "Tomorrow's weather.\\n\\nIn two paragraphs.", action="send_external")
async def forecast(city: str, api_key, password, headers, port: int, unit="C"):
    return [city, len(api_key), len(password.get_secret_value()), sorted(headers), port + 1, unit]


forecast.updateNonLlmKwargs([
    InjectedArg("api_key", os.environ["WEATHER_API_KEY"]),
    InjectedArg("password", SecretStr(os.environ["WEATHER_PASSWORD"])),
    InjectedArg("headers", json.loads(os.environ["WEATHER_HEADERS"])),
    InjectedArg("port", env="SHOP_PORT"),
    InjectedArg("unit"),
]);
""",
    """\
%%tool in-stock --function stock --factory database=open_database --supplied user
def stock(item: str, database: sqlite3.Connection, user: str):
    return [user, *database.execute("select count from stock where item = ?", (item,)).fetchone()]
""",
    '''\
SOURCE = """
RATE = 2


def prepare():
    global table
    table = {"x": 21}


def lookup(key: str) -> int:
    return table[key] * RATE
"""
lookup = NativePy.createFromPySrc(SOURCE, "lookup", spec=NativePy.Spec(initFunction="prepare"))
''',
    """\
class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Order(BaseModel):
    size: Size
    shop: str


class OrderTool(Tool):
    name = "order"
    description = "Place an order."
    input_model = Order
    permissions = [ToolPermission.DATABASE]

    async def run(self, input):
        return [input.size is Size.LARGE, input.shop]


order = OrderTool().updateNonLlmKwargs([InjectedArg("shop", "north")])
""",
    """\
def repeat(text, times):
    return text * times


properties = {"text": {"type": "string"}, "times": {"type": "integer"}}
echoes = Tool(name="echoes", description="Repeat a text.", input_schema=properties, executor=repeat)
echoes.updateNonLlmKwargs([InjectedArg("times", 2)]);
""",
    '''\
class Till:
    def __init__(self, discount):
        self.discount = discount

    @staticmethod
    def cents(euros: float) -> int:
        """Euros as cents."""
        return round(euros * 100)

    def charge(self, amount: float) -> float:
        """The amount to pay."""
        return with_tax(amount) - self.discount


till = Till(1)
cents = C3Method.createFromMethodName(Till, "cents")
charge = C3Method.createFromObjAndMethodName(till, "charge", C3Method.Spec(action="read"))
''',
    "Toolset([price, values, forecast, stock, lookup, order, echoes, cents, charge, to_grams]).publish();",
]

NOTE = "hello from the project"
CALLS = {
    "price": ({"net": 8}, 10.0),
    "values": (
        {},
        [["a", "b"], "2024-01-31", "1.50", [1, None], ["set", "Decimal", "tuple"], True, NOTE, NOTE, "public"],
    ),
    "weather": ({"city": "Oslo"}, ["Oslo", 20, 20, ["Accept", "Authorization"], 8081, "C"]),
    "in-stock": ({"item": "pen"}, ["ann", 7]),
    "lookup": ({"key": "x"}, 42),
    "order": ({"size": "large"}, [True, "north"]),
    "echoes": ({"text": "ab"}, "abab"),
    "cents": ({"euros": 1.5}, 150),
    "charge": ({"amount": 8}, 9.0),
    "to_grams": ({"kilos": 2}, 2000.0),
}
ANSWERS = {name: answer for name, (_, answer) in CALLS.items()}


def answers(tools):
    """What a toolset answers to each of `CALLS`."""
    results = {name: tools.invoke(name, arguments, {"user": "ann"}) for name, (arguments, _) in CALLS.items()}
    return {name: result.value if result.ok else result.error.advice or result.text for name, result in results.items()}
