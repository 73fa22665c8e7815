"""A call in another process, beside `ProcessPoolExecutor`."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

from notebook_tools import InjectedArg, NativePy
from tests.benchmarks.harness import race

SOURCE = """
def add(a: int, b: int) -> int:
    return a + b

def amount(row: int, sales) -> float:
    return float(sales["amount"].iat[row])
"""


def add(a, b):
    return a + b


def amount(row, sales):
    return float(sales["amount"].iat[row])


def rows():
    with ProcessPoolExecutor(1) as executor:
        peer = {"ProcessPoolExecutor": lambda: executor.submit(add, 2, 3).result()}
        peer["ProcessPoolExecutor"]()
        ours = NativePy.createFromPySrc(SOURCE, "add", "isolated")
        timing = {"check": lambda result: result == 5, "ratio": 2, "rounds": 31, "calls": 200}
        yield race("Call in another process, warm: `call`", lambda: ours.call(a=2, b=3), peer, **timing)
        invoke = lambda: ours.invoke('{"a": 2, "b": 3}').value  # noqa: E731
        yield race("Call in another process, warm: `invoke`", invoke, peer, **timing)

        count = 1_000_000
        sales = pd.DataFrame({"region": ["north", "south"] * (count // 2), "amount": np.arange(count, dtype=float)})
        lookup = NativePy.createFromPySrc(
            SOURCE, "amount", "isolated", NativePy.Spec(nonLlmKwargs=[InjectedArg("sales", sales)])
        )
        yield race(
            "The same, with an injected DataFrame of a million rows",
            lambda: lookup.call(row=7),
            {"ProcessPoolExecutor, sent with each call": lambda: executor.submit(amount, 7, sales).result()},
            check=lambda result: result == 7.0,
            rounds=7,
            calls=3,
        )
