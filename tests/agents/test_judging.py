"""Evaluating an agent's answers and failures, comparing agents, and cases from a spreadsheet."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from notebook_tools import Agent, DomainError, Evaluator, ScriptedModel, ToolError, tool
from notebook_tools.store.traces import read_run, recent_runs
from tests.agents.provider import chat


@pytest.fixture
def tools():
    @tool(action="read")
    def stock(item: str, shelf: int = 1) -> int:
        """Units in stock."""
        if item == "ghost":
            raise DomainError("NOT_SOLD", "No such item.")
        return 4173

    return [stock, tool("price", action="read", description="What it costs.")(lambda item: 2.5)]


GHOST, NAILS, PRICE = [("stock", {"item": "ghost"})], [("stock", {"item": "nails"})], [("price", {"item": "nails"})]


@pytest.mark.parametrize(
    ("turns", "expected", "passes"),
    [
        ([GHOST], "stock", False),
        ([GHOST], lambda calls: True, False),
        ([GHOST], ("stock", None, "NOT_SOLD"), True),
        ([NAILS], {"tool": "stock", "error": "NOT_SOLD"}, False),
        ([GHOST, NAILS], ("stock", {"item": "nails"}), True),
        ([GHOST, NAILS], ["stock", "stock"], True),
        ([[("stok", {})], NAILS], "stock", True),
        ([GHOST, PRICE], ["stock", "price"], False),
        ([NAILS, GHOST], ["stock", "stock"], False),
    ],
)
def test_a_failed_call_fails_its_case_unless_it_is_expected_or_made_good(tools, turns, expected, passes):
    agent = Agent("a", ScriptedModel([*turns, "There are 12."]), tools)
    assert Evaluator(agent=agent, inputs=["?"], expected_outputs=[expected]).run().passed == passes


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("We have 4,173 NAILS.", "4173 nails", "173"),
        ("It costs 12.50 now", 12.5, 12),
        ("It is 12.", "12", "1"),
        ("About $1,305", "1305.0", "130.0"),
        ("Tea and\n milk", ["and milk", "tea"], ["tea", "sugar"]),
        ("No.", lambda text: len(text) < 5, str.isdigit),
    ],
)
def test_the_answer_is_judged(answer, right, wrong):
    agent = Agent("a", ScriptedModel([answer] * 3))
    report = Evaluator(agent=agent, inputs=["?"] * 3, expected_answers=[right, wrong, None]).run()
    assert [case.passed for case in report.cases] == [True, False, True] and report.cases[0].answer == answer


def test_repeats_narrow_the_interval_only_as_far_as_they_say_something_new():
    def report(answers, cases, repeats):
        agent = Agent("a", ScriptedModel(answers))
        return Evaluator(agent=agent, inputs=["?"] * cases, expected_answers="yes", repeats=repeats).run()

    once, noisy = report(["yes", "no"] * 5, 10, 1), report(["yes", "no"] * 20, 10, 4)
    assert once.interval == pytest.approx((0.2366, 0.7634), abs=1e-4)
    assert noisy.interval == pytest.approx((0.352, 0.648), abs=1e-3)
    assert report(["yes"] * 20 + ["no"] * 20, 10, 4).interval == once.interval
    assert [(case.number, case.repeat) for case in noisy.cases[3:5]] == [(1, 4), (2, 1)]


def test_a_comparison_shows_the_mix_ups_the_wrong_arguments_and_the_transcripts(tools):
    wrong_shelf = [("stock", {"item": "nails", "shelf": 2})]
    scripts = {"good": [NAILS, "<b>Many</b>"] * 3, "poor": [PRICE, ".", wrong_shelf, ".", [("stock", {})], NAILS, "."]}
    agents = {label: Agent("a", ScriptedModel(script), tools) for label, script in scripts.items()}
    reports = Evaluator(inputs=["?"] * 3, expected_outputs=[("stock", {"item": "nails"})] * 3).compare(agents)
    assert {label: report.score for label, report in reports.items()} == {"good": 1, "poor": 1 / 3}
    for shown in (repr(reports), reports._repr_html_()):
        assert "price was chosen in place of stock once" in shown and "may be noise" in shown
        assert all(text in shown for text in ("What it costs.", "Units in stock.", "argument shelf", "argument item"))
    assert "Transcript" in shown and "<b>Many" not in shown


def test_cases_wait_together_only_if_every_tool_reads(provider, tools):
    together, running, most = threading.Barrier(4), [], []
    provider.answer = lambda _: together.wait(30) is not None and chat("Yes.")
    report = Evaluator(agent=Agent("a", "ollama:m", tools), inputs=["?"] * 4, expected_answers="yes").run()
    assert (report.passed, report.tokens) == (True, 40)

    def alone(_):
        running.append(1)
        threading.Event().wait(0.05)
        most.append(len(running))
        running.pop()
        return chat("Yes.")

    provider.answer = alone
    Evaluator(agent=Agent("a", "ollama:m", [tool("undeclared")(lambda: 1)]), inputs=["?"] * 3).run()
    assert most == [1, 1, 1]


@pytest.mark.parametrize("concurrency", [1, 3])
def test_an_interrupt_keeps_the_finished_cases(provider, concurrency):
    released = threading.Event()

    def answer(request):
        if request["messages"][0]["content"] == "hang":
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            released.wait(30)
        return chat("Yes.") if request["messages"][0]["content"] != "wait" or released.wait(30) else None

    provider.answer = answer
    report = Evaluator(agent=Agent("a", "ollama:m"), inputs=["a", "b", "hang", *["wait"] * 9]).run(
        concurrency=concurrency
    )
    released.set()
    assert ([case.input for case in report.cases], report.not_run, report.passed) == (["a", "b"], 10, False)
    assert "interrupted with 10 not run" in repr(report)


@pytest.mark.parametrize(
    "text",
    [
        'code,rate,on,expected\n007,1.5,true,"007, 1.5"\n8,,,8\n',
        '\ufeffcode,rate,on,expected,\r\n007,1.5,TRUE,"007, 1.5",\r\n,,,,\r\n8,,,8,\r\n',
        "code;rate;on;expected\r\n007;1,5;TRUE;007, 1.5\r\n8;;;8",
        "sep=|\ncode| rate |on|expected\n007|1.5|True|007, 1.5\n8|||8",
        "code\trate\ton\texpected\n007\t1.5\ttrue\t007, 1.5\n8\t\t\t8",
    ],
)
def test_a_spreadsheets_file_is_read_again_on_each_run(tmp_path, text):
    @tool
    def label(code: str, rate: float = 0, on: bool = False) -> str:
        return f"{code}, {rate}" if on else code

    (tmp_path / "cases.csv").write_bytes(text.encode())
    evaluator = Evaluator(tool=label, inputs="cases.csv")
    assert [case.passed for case in evaluator.run().cases] == [True, True]
    (tmp_path / "cases.csv").write_text("code,expected\n1,2")
    assert [case.passed for case in evaluator.run().cases] == [False]


@pytest.mark.parametrize(
    ("text", "advice"), [("a,b\n1,2,3", "line 2: a cell is under no"), ("a,a\n1,2", "two columns")]
)
def test_a_faulty_table_is_refused_with_its_line(tmp_path, tools, text, advice):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(ToolError, match=advice):
        Evaluator(tool=tools[0], inputs="cases.csv")


def test_an_agents_cases_from_a_spreadsheet(tmp_path, tools):
    (tmp_path / "cases.csv").write_text('prompt,expected,answer\nBoth?,"stock, price",4173\nHello,none,\nAny,,\n')
    agent = Agent("a", ScriptedModel([NAILS + PRICE, "4,173", "Hi.", PRICE, "."]), tools)
    assert Evaluator(agent=agent, inputs="cases.csv").run().passed


def test_a_killed_run_leaves_its_trace_so_far(tmp_path):
    code = "import os; from notebook_tools import *\ndie = tool('die', action='read')(lambda: os._exit(9))\n"
    code += "Agent('a', ScriptedModel([[('one', {})], [('die', {})]]), [tool('one')(lambda: 1), die]).run_sync('go')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    [run] = recent_runs(tmp_path)["a"]
    events = read_run(tmp_path, run.id)
    assert (run.outcome, events[3]["result"], events[-1]["tool"]) == ("unfinished", "1", "die")


@pytest.mark.parametrize("pin", ["q938-secret", "q9x"])
def test_what_turns_out_to_be_secret_is_taken_out_of_what_was_stored(tmp_path, stored, pin):
    look_up = tool("look_up", redact_fields=["pin"])(lambda: {"pin": pin})
    run = Agent("a", ScriptedModel([[("look_up", {})], "."]), [look_up]).run_sync(f"Is it {pin}?")
    assert read_run(tmp_path, run.trace[0]["run"]) == json.loads(json.dumps(run.trace))
    assert (pin in stored()) == (pin in json.dumps(run.trace)) and "q938" not in stored()
