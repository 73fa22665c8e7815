"""A tool in a worker behaves as it does in the caller's process."""

import asyncio
import inspect
import json
import logging
import os
import sqlite3
import sys
import traceback
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from notebook_tools import (
    Agent,
    ApprovalGate,
    C3Method,
    DomainError,
    InjectedArg,
    PolicyHooks,
    Registry,
    ScriptedModel,
    Tool,
    ToolError,
    c3,
    tool,
)
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.workers.snapshots import Snapshot
from tests.kernels import kernel_in
from tests.workers.support import made

KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c"
ORDER = '''
from datetime import date
from enum import Enum
from typing import Annotated
from pydantic import BaseModel, field_validator
from notebook_tools import DomainError

class Size(Enum):
    SMALL = "s"
    LARGE = "l"

class Item(BaseModel):
    name: str
    size: Size = Size.SMALL

    @field_validator("name")
    @classmethod
    def named(cls, name):
        if not name:
            raise ValueError("must not be empty")
        return name

def order(items: list[Item], count: Annotated[int, "How many"] = 1, day: date | None = None, key: str = "") -> dict:
    """Place an order."""
    if count < 0:
        raise DomainError("NEGATIVE", f"{count} with {key}")
    return {"share": 6 // count, "items": items, "day": day, "key": key}
'''


@pytest.fixture(scope="module")
def twins():
    hidden = [InjectedArg("key", KEY)]
    return [made(ORDER, "order", runtime, nonLlmKwargs=hidden) for runtime in (None, "isolated")]


@pytest.fixture(scope="module")
def evaluate():
    """Gives the value of an expression in a worker."""
    source = """
        import logging, os, subprocess, sys
        from notebook_tools import Ctx
        def evaluate(ctx: Ctx, code: str, value=None, token=""):
            return eval(code)
    """
    return made(source, "evaluate", nonLlmKwargs=[InjectedArg("value"), InjectedArg("token", KEY)])


def test_the_definitions_are_equal(twins):
    here, there = (twin.definition for twin in twins)
    assert (there.description, there.output_schema) == (here.description, here.output_schema)
    assert json.dumps(there.parameters) == json.dumps(here.parameters)


values = st.sampled_from([0, 2, -1, "3", 2.5, None, True, "2024-02-29", "é", [], [{"name": ""}], '[{"name": "a"}]'])


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(["count", "day", "key", "cuont", "items"]), values) | st.text(max_size=5))
def test_invoke_gives_the_same_result_whatever_is_sent(twins, arguments):
    if isinstance(arguments, dict):
        arguments = {"items": [{"name": "tea", "size": "l"}], **arguments}
    here, there = (twin.invoke(arguments) for twin in twins)
    assert there == here and KEY not in there.text


def test_call_takes_and_gives_the_tools_own_types(twins):
    order = twins[1]
    (item,) = order.call(items=[{"name": "tea", "size": "l"}])["items"]
    assert (type(item).__name__, item.size.name) == ("Item", "LARGE")
    assert order([item], 2, key="mine") == {"share": 3, "items": [item], "day": None, "key": "mine"}
    with pytest.raises(ToolError, match=r"INVALID_ARGUMENTS: items\[0\].name: must not be empty"):
        order.call(items=[{"name": ""}])
    with pytest.raises(DomainError, match=r"NEGATIVE: -1 with \*\*\*"):
        order.call(items=[], count=-1)
    with pytest.raises(ZeroDivisionError) as caught:
        asyncio.run(order.acall(items=[], count=0))
    assert '"share": 6 // count' in "".join(traceback.format_exception(caught.value))


def test_examples_are_checked_by_the_tools_own_types(twins):
    with pytest.raises(ToolError, match=r"example 1 does not fit.*must not be empty"):
        twins[1].examples = [{"items": [{"name": ""}]}]


def test_exceptions_keep_their_class_as_far_as_they_can():
    source = f"""
        import sys, threading
        class Refused(KeyError):
            def __init__(self, status, body):
                super().__init__(f"status {{status}}")
                self.status, self.body = status, body
        def fail(how: str):
            if how == "exit": sys.exit(2)
            if how == "file": open("nowhere")
            if how == "typed": raise ValueError("{KEY}")
            raise Refused(404, threading.Lock() if how == "live" else "gone")
    """
    fail, errors = made(source, "fail"), {}
    for how in ("own", "live", "exit", "file", "typed"):
        with pytest.raises(BaseException) as caught:
            fail.call(how=how)
        errors[how] = caught.value
    assert (errors["own"].args, errors["own"].status, errors["own"].body) == (("status 404",), 404, "gone")
    assert isinstance(errors["live"], type(errors["own"])) and "status 404" in str(errors["live"])
    assert type(errors["exit"]) is SystemExit and errors["exit"].code == 2
    assert type(errors["file"]) is FileNotFoundError and errors["file"].filename == "nowhere"
    assert KEY not in "".join(traceback.format_exception(errors["typed"]))


def test_async_functions_and_generators(evaluate):
    double = made("import asyncio\nasync def double(n: int):\n    await asyncio.sleep(0)\n    return 2 * n", "double")

    async def main():
        return [await double(1), await double.acall(n=2), (await double.ainvoke({"n": 3})).value, double.call(n=4)]

    assert asyncio.run(main()) == [2, 4, 6, 8]
    numbers = evaluate("(n for n in range(3))")
    assert inspect.isgenerator(numbers) and list(numbers) == [0, 1, 2]


def test_a_value_that_cannot_come_back_is_a_clear_error(evaluate):
    with pytest.raises(ToolError, match=r"INVALID_RESULT.*cannot leave its runtime.*use invoke"):
        evaluate.call(code="__import__('threading').Lock()")


def test_output_and_logs_come_back_without_secrets(evaluate, capsys, caplog):
    evaluate("print('naïve', token), print('warning', file=sys.stderr), os.system('echo below; echo too >&2')")
    evaluate("print('no line end', end='')")
    assert capsys.readouterr() == ("naïve ***\nbelow\nno line end", "warning\ntoo\n")
    evaluate("[print(letter, end='', flush=True) for letter in token + ' or sk-t']")
    assert capsys.readouterr().out == "*** or sk-t"
    with caplog.at_level(logging.INFO), calling_as(Caller("clerk")):
        evaluate.invoke({"code": "ctx.logger.info('using %s', token), ctx.logger.debug('x'), logging.error('100%')"})
    assert caplog.record_tuples == [
        ("notebook_tools.clerk", logging.INFO, "using ***"),
        ("root", logging.ERROR, "100%"),
    ]
    evaluate("logging.error('refused', extra={'sent': token})")
    assert caplog.records[-1].sent == "***"


def test_large_output_and_input_do_not_stall(evaluate, capsys):
    code = "os.write(1, b'x' * 10**6), print('y' * 10**6), value"
    assert evaluate(code, value="z" * 10**6)[2] == "z" * 10**6
    assert len(capsys.readouterr().out) == 2 * 10**6 + 1
    assert "EOFError" in evaluate.invoke({"code": "input()"}).text


def test_the_worker_follows_the_working_directory(evaluate, tmp_path):
    assert evaluate("os.getcwd()") == str(tmp_path)


def test_the_environment_holds_no_credentials_but_the_tools_own(monkeypatch):
    theirs = {"OPENAI_API_KEY": KEY, "PLAIN_LOOKING": "swordfish", "HTTPS_PROXY": "http://me:hunter2x@localhost:1"}
    for name, text in {**theirs, "TZ": "Asia/Tokyo"}.items():
        monkeypatch.setenv(name, text)
    source = "import os\ndef peek(limit: int): return limit, dict(os.environ)"
    peek = made(source, "peek", nonLlmKwargs=[InjectedArg("limit", env="PEEK_LIMIT")])
    assert peek.invoke().error.code == "MISSING_INJECTED"
    Path(".env").write_text("PEEK_LIMIT=7\nOTHER_TOKEN=abcdefgh12345678\n")
    limit, seen = peek()
    assert (limit, seen["PEEK_LIMIT"], seen["TZ"]) == (7, "7", "Asia/Tokyo")
    assert seen.keys().isdisjoint({*theirs, "OTHER_TOKEN"})
    assert "PEEK_LIMIT" not in peek.updateNonLlmKwargs([InjectedArg("limit", 1)])()[1]


def test_injected_values_cross(evaluate):
    assert evaluate("value | {3}", value={1, 2}) == {1, 2, 3}
    assert evaluate("value.readString()", value=c3.File(url="note").writeString("hello")) == "hello"
    assert evaluate("value(2)", value=lambda n: n + 1) == 3


def test_one_that_cannot_cross_is_a_clear_error_that_the_model_does_not_read(evaluate):
    connection = sqlite3.connect(":memory:")
    with pytest.raises(ToolError, match=r"injected 'value' \(Connection\) cannot be sent.*--factory value="):
        evaluate.call(code="1", value=connection)
    result = evaluate.invoke({"code": "1"}, {"value": connection})
    assert result.error.code == "MISSING_INJECTED" and "'value'" not in result.text
    connection.close()


def test_a_frame_is_sent_once_and_again_when_it_is_edited(evaluate):
    frame = pd.DataFrame({"n": np.arange(50_000), "label": "a"})
    count = "value.attrs.update(calls=value.attrs.get('calls', 0) + 1) or (value.attrs['calls'], int(value.n.sum()))"
    total = int(frame.n.sum())
    assert [evaluate(count, value=frame) for _ in range(3)] == [(1, total), (2, total), (3, total)]
    frame.loc[0, "n"] = 10
    assert [evaluate(count, value=frame) for _ in range(2)] == [(1, total + 10), (2, total + 10)]


def _frame(rows):
    return pd.DataFrame(
        {
            "n": np.arange(rows),
            "text": "a",
            "kind": pd.Categorical(["x", "y"] * (rows // 2)),
            "maybe": pd.array([1] * rows, "Int64"),
            "when": pd.Timestamp("2024-01-01", tz="UTC"),
        }
    )


FRAME_EDITS = [
    *(f"it.loc[1, {column!r}] = {value}" for column, value in [("n", 9), ("text", "'b'"), ("kind", "'x'")]),
    "it.iat[1, 3] = None",
    "it.loc[0, 'when'] += pd.Timedelta(days=1)",
    "it['n'] += 1",
    "it['new'] = 0",
    "it.index += 1",
    "it.columns = list('abcde')",
    "del it['text']",
    "it.replace(1, 2, inplace=True)",
]


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        *((f"_frame({rows})", edit) for rows in (4, 4_000) for edit in FRAME_EDITS),
        ("{'sales': _frame(4_000)}", "it['sales'].loc[1, 'n'] = 9"),
        ("pd.Series(range(20_000))", "it[5] = 0"),
        ("np.asfortranarray(np.ones((300, 300)))", "it[7, 9] = 0"),
        ("np.ones((300, 300))[::2, ::3]", "it[7, 9] = 0"),
        ("[{'n': n} for n in range(5_000)]", "it[77]['n'] = 0"),
        ("{1, 2}", "it.add(3)"),
        ("Pricer(2)", "it.rate = 3"),
    ],
)
def test_an_edit_in_place_is_noticed_and_nothing_else_is(make, edit):
    it = eval(make)
    before = Snapshot(it)
    repr(it)
    assert Snapshot(it) == before != Snapshot(eval(make))
    exec(edit)
    assert Snapshot(it) != before


class Pricer:
    def __init__(self, rate):
        self.rate = rate

    def quote(self, hours: int) -> list[int]:
        return [hours * self.rate, os.getpid()]


class Hours(BaseModel):
    hours: int


class Quote(Tool):
    name = "quote"
    actionRequirement = "isolated"

    def approval_reason(self, input: Hours):
        return "It is a large order." if input.hours > 100 else None

    def run(self, input: Hours):
        return [input.hours * 2, os.getpid()]


def quote(hours: int):
    return Pricer(2).quote(hours)


pricer = Pricer(2)
STYLES = {
    "decorator": lambda: tool(actionRequirement="isolated")(quote),
    "executor": lambda: Tool("quote", "", {"hours": {"type": "integer"}}, quote, actionRequirement="isolated"),
    "method": lambda: C3Method.createFromObjAndMethodName(pricer, "quote", C3Method.Spec(actionRequirement="isolated")),
    "subclass": Quote,
}


@pytest.mark.parametrize(  # the other styles have further tests, below
    "style", [style if style == "executor" else pytest.param(style, marks=pytest.mark.slow) for style in STYLES]
)
def test_every_style_runs_in_its_runtime(style):
    made = STYLES[style]()
    price, pid = made.call(hours=3)
    assert price == 6 and pid != os.getpid()
    assert made.invoke('{"hours": "4"}').value == [8, pid]


def test_a_tool_made_inside_a_function_keeps_its_classes():
    class Count(BaseModel):
        n: int

    @tool(actionRequirement="isolated")
    def following(count: Count):
        return Count(n=count.n + 1)

    assert following.call(count=Count(n=1)) == Count(n=2)


def test_a_method_follows_its_object():
    own = Pricer(2)
    quote = C3Method.createFromObjAndMethodName(own, "quote", C3Method.Spec(actionRequirement="isolated"))
    assert quote(3)[0] == 6
    own.rate = 5
    assert quote(3)[0] == 15


@pytest.mark.parametrize(
    ("source", "options"),
    [("def fun(): ...", {}), ("def f(): ...", {"initFunction": "prepare"}), ("x = 1\nx.y\ndef f(): ...", {})],
)
def test_faulty_source_gets_the_same_error(source, options):
    errors = []
    for runtime in (None, "isolated"):
        with pytest.raises(ToolError) as caught:
            made(source, "f", runtime, **options)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]


def test_a_guard_in_a_worker_asks_the_callers_gate():
    guarded = Quote()
    assert "It is a large order." in guarded.invoke({"hours": 200}).text
    with calling_as(Caller(gate=lambda name, arguments: (name, arguments) == ("quote", {"hours": 300}))):
        assert guarded.invoke({"hours": 200}).error.code == "DENIED"
        assert guarded.call(hours=300)[0] == 600


def test_an_agent_asks_first_and_injects():
    source = "def pay(amount: int, account: str): return f'{amount} from {account}'"
    pay = made(source, "pay", action="send_external", nonLlmKwargs=[InjectedArg("account", noDefaults=True)])
    asked = []
    agent = Agent(
        name="clerk",
        model=(model := ScriptedModel([[("pay", {"amount": "5"}), ("pay", {"amount": "much"})], "Done."])),
        tools=[pay],
        nonLlmToolKwargs={"pay": {"account": "petty cash"}},
        hooks=PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: not asked.append(arguments))),
    )
    assert agent.run_sync("Pay.").output == "Done."
    assert asked == [{"amount": 5}]
    assert "5 from petty cash" in str(model.requests[-1]) and "INVALID_ARGUMENTS" in str(model.requests[-1])


NOTES = """
import os
from notebook_tools import InjectedArg, tool

notes = []

@tool(actionRequirement="isolated", nonLlmKwargs=[InjectedArg("key", env="NOTES_KEY")])
def add(text: str, key: str):
    notes.append(text)

@tool(actionRequirement="isolated")
def listed():
    return notes, "NOTES_KEY" in os.environ
"""


def test_tools_of_one_module_share_their_state_but_not_their_credentials(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", KEY)
    monkeypatch.syspath_prepend(tmp_path)
    Path("shared_notes.py").write_text(NOTES)
    module = import_module("shared_notes")
    try:
        module.add("milk")
        assert module.listed() == (["milk"], False) and module.notes == []
        module.listed.publish()
    finally:
        del sys.modules["shared_notes"]
    published = Registry.open()["listed"]
    published.timeout = 30
    entry = Registry.open(published.publish().root).file.entries["listed"]
    assert (entry.module, entry.runtime, entry.timeout) == ("shared_notes.py", "isolated", 30)


def test_an_edit_inside_a_large_global_or_frame_counts_from_the_next_call(tmp_path):
    with kernel_in(tmp_path) as kernel:
        kernel.run("%load_ext notebook_tools\nimport pandas as pd\nRATES = dict.fromkeys(range(5000), 1)")
        kernel.run("df = pd.DataFrame({'n': range(20_000), 'tags': [[] for _ in range(20_000)]})")
        kernel.run("%%tool --inject df --runtime isolated\ndef t(df): return RATES[0], int(df.n[0]), df.tags[0]")
        edits = "t.call()\nRATES[0] = 2\ndf.tags[0].append('a')\ndf['n'].array[0] = 7\n"
        edits += "print(t.call(), t.origin.target(df))"
        said, wanted = kernel.run(edits).replace(") (", ")|(").strip().split("|")
    assert said == wanted and "'a'" in said
