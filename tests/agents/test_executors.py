"""Evaluations on threads, processes and a Dask cluster."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pandas as pd
import pytest

from notebook_tools import Agent, Evaluator, InjectedArg, NativePy, ToolError, tool
from tests.agents.provider import chat
from tests.kernels import kernel_in

KEY = "plum-orchard-71"
SOURCE = """
import os, sys

def price(number: int, table, api_key: str) -> list:
    if number == 13:
        raise ValueError(f"unlucky, says {api_key}")
    if number == 14:
        sys.exit(1)
    if number < 0:
        os._exit(1)
    return [number * int(table.rate[0]), len(api_key)]
"""


def pricing(table=None, key=None):
    table = pd.DataFrame({"rate": [3]}) if table is None else table
    hidden = [InjectedArg("table", table), key or InjectedArg("api_key", KEY)]
    return NativePy.createFromPySrc(SOURCE, "price", spec=NativePy.Spec(nonLlmKwargs=hidden))


class Wire(Executor):
    """Runs each task here, from the bytes that another process would get."""

    def __init__(self):
        self.sent = []

    def submit(self, function, /, *args):
        self.sent.append(pickle.dumps((function, args)))
        function, args = pickle.loads(self.sent[-1])
        future = Future()
        future.set_result(function(*args))
        return future


def processes(count):
    return ProcessPoolExecutor(count, mp_context=multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("make", [ThreadPoolExecutor, processes])
def test_order_is_kept_and_a_failing_case_loses_no_other(make, monkeypatch):
    monkeypatch.setenv("PRICE_API_KEY", KEY)
    expected = [lambda value, n=n: value == [3 * n, len(KEY)] for n in range(200)]
    with make(2) as executor:
        report = Evaluator("e", pricing(), range(200), expected).run(executor=executor)
    assert [case.number for case in report.failures] == [14, 15]
    assert report.failures[0].actual == "EXECUTION_FAILED: ValueError: unlucky, says ***"


def test_cases_go_in_chunks_and_a_secret_as_a_variables_name(monkeypatch):
    wire, evaluator = Wire(), Evaluator("e", pricing(), range(10))
    assert "PRICE_API_KEY is not set" in evaluator.run(wire, chunk_size=4).cases[0].actual
    monkeypatch.setenv("PRICE_API_KEY", "of-the-worker")
    assert evaluator.run(wire, chunk_size=4).cases[2].actual == [6, len("of-the-worker")]
    assert len(wire.sent) == 6 and b"orchard" not in b"".join(wire.sent)


@pytest.mark.parametrize(
    ("make", "injected", "advice"),
    [
        (lambda: pricing(threading.Lock()), None, "`table` was not made by any cell.*pickling it raised"),
        (lambda: pricing(pd.DataFrame({"rate": [KEY]})), None, "holds a secret"),
        (lambda: pricing(key=InjectedArg("api_key", noDefaults=True)), {"api_key": KEY}, "env=VARIABLE"),
    ],
)
def test_what_must_not_travel_is_refused_before_anything_runs(make, injected, advice):
    evaluator = Evaluator("e", make(), [1], injected=injected)
    with processes(1) as pool:
        for executor in (Wire(), pool):
            with pytest.raises(ToolError, match=advice):
                evaluator.run(executor)


def test_threads_use_the_live_tool_whatever_it_holds():
    seen = []
    with ThreadPoolExecutor(2) as pool:
        assert Evaluator("e", tool("note")(lambda n: seen.append(n)), range(5)).run(pool).passed
    assert sorted(seen) == [0, 1, 2, 3, 4]


def test_a_worker_that_dies_leaves_what_had_finished(monkeypatch):
    monkeypatch.setenv("PRICE_API_KEY", KEY)
    with processes(1) as pool:
        report = Evaluator("e", pricing(), [1, 2, -1, 3]).run(pool, chunk_size=1)
    assert [case.error for case in report.cases] == [None, None, "TASK_LOST", "TASK_LOST"]


def test_an_agent_travels_with_its_model_by_name(provider, monkeypatch):
    monkeypatch.setenv("PRICE_API_KEY", KEY)
    provider.replies += [chat(calls=[("price", '{"number": 2}')]), chat("Six.")]
    wire, agent = Wire(), Agent("a", "openai-chat:m", [pricing()], mission=f"The key is {KEY}.")
    assert Evaluator("e", agent, ["Two?"], [("price", {"number": 2})]).run(wire).passed
    assert provider.requests[1]["messages"][-1]["content"] == "[6,15]"
    assert b"orchard" not in wire.sent[0] and b"key-of-the-test-server" not in wire.sent[0]


CELLS = (
    "%load_ext notebook_tools\ndef with_tax(amount):\n    return amount * 2",
    '''%%tool --env api_key=PRICE_KEY
def price(number: int, api_key: str) -> int:
    """A price."""
    if number == 777:
        raise ValueError(f"unlucky, says {api_key}")
    return with_tax(number) + len(api_key)''',
    """
from distributed import Client, LocalCluster
from notebook_tools import Evaluator

evaluator = Evaluator("prices", price, range(100_000), [2 * n + 15 for n in range(100_000)])
with LocalCluster(
    n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1",
    dashboard_address=None,
    scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
) as cluster, Client(cluster) as client:
    report = evaluator.run(executor=client.get_executor())
print(report.summary, [(case.number, case.actual) for case in report.failures])
""",
)


@pytest.mark.slow
def test_a_notebooks_tool_runs_100_000_cases_on_a_dask_cluster(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "PRICE_KEY", KEY)
    with kernel_in(tmp_path) as kernel:
        printed = [kernel.run(cell) for cell in CELLS][-1]
    print(printed)
    assert "99,999 of 100,000 passed" in printed
    assert "[(778, 'EXECUTION_FAILED: ValueError: unlucky, says ***')]" in printed
