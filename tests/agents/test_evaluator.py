"""Evaluating tools and agents."""

import json
import re
import sys
import time
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import Agent, DomainError, Evaluator, InjectedArg, PolicyHooks, ScriptedModel, Tool, ToolError, tool
from notebook_tools.agents.evaluation import progress


@pytest.fixture
def divide():
    @tool
    def divide(a: int, b: int = 2) -> float:
        if b == 0:
            raise DomainError("BY_ZERO", "Nothing divides by zero.")
        return a / b

    return divide


def verdicts(report):
    return [case.passed for case in report.cases]


def test_a_tool_is_found_by_name_when_the_evaluator_runs():
    evaluator = Evaluator("check", "my_tool", ["hello", "world"], ["Processed: hello", "Processed: word"])
    Tool("my_tool", "d", {"input": {"type": "string"}}, lambda input: f"Processed: {input}")
    report = evaluator.run()
    assert (report.passed, bool(report), report.score, verdicts(report)) == (False, False, 0.5, [True, False])
    assert report.cases[1].difference == 'got "Processed: world", expected "Processed: word"'
    assert re.search(r"FAIL +2 .*world.*word.* [\d.]+ .?s\n +got", repr(report))
    assert list(report.to_frame().passed) == [True, False]
    with pytest.raises(AssertionError, match="1 of 2 passed"):
        report.check()


async def is_negative(value):
    return value < 0


@pytest.mark.parametrize(
    ("given", "right", "wrong"),
    [
        (4, 2, "2"),
        (2, 1.0, True),
        ({"a": 3, "b": 10}, 0.1 + 0.2, 0.3001),
        ({"a": 1, "b": 3}, pytest.approx(0.333, abs=0.001), pytest.approx(0.3)),
        (4, lambda value: value > 1, lambda value: value["missing"]),
        (-4, is_negative, lambda value: None),
        (4, float, is_negative),
        (4, lambda value: [value], lambda value: [value > 5]),
        (4, lambda value: [value > 1], lambda value: (False, "too small")),
        (4, lambda value: all(value > n for n in (0, 1)), lambda value: (value > n for n in (5, 6))),
        (4, lambda value: np.float64(value) > 1, lambda value: {"large": np.float64(value) > 5}),
        ({"a": 1, "b": 0}, "BY_ZERO", "TIMEOUT"),
        ({"a": 1, "b": 0}, DomainError("BY_ZERO", "zero"), lambda value: True),
        ({"a": 1, "b": 0}, DomainError("BY_ZERO", ""), None),
        ("many", "INVALID_ARGUMENTS", DomainError("BY_ZERO", "")),
        (10**400, OverflowError, ValueError),
    ],
)
def test_values_predicates_and_codes_can_be_expected(divide, given, right, wrong):
    assert verdicts(Evaluator("e", divide, [given, given], [right, wrong]).run()) == [True, False]


def test_rich_values_are_compared_in_json_form_and_differences_have_paths():
    value = {"day": date(2024, 1, 31), "sum": Decimal("1.50"), "rows": [(1, np.int64(2))], 7: None}
    other = {"day": date(2024, 1, 30), "sum": str, "rows": [[1, 3], []], "extra": 0}
    same, different = Evaluator("e", tool("t")(lambda: value), [None, {}], [value, other]).run().cases
    assert same.passed and different.difference.splitlines() == [
        *('day: got "2024-01-31", expected "2024-01-30"', "rows: length 1, expected 2"),
        *("rows[0][1]: got 2, expected 3", "extra: missing", "7: not expected"),
    ]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("ab1", max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner, max_size=2),
    max_leaves=3,
)


@given(JSON, JSON)
def test_a_case_passes_exactly_if_the_json_is_the_same(actual, expected):
    same = json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert verdicts(Evaluator("e", tool("t")(lambda: actual), [{}] * 2, [expected, actual]).run()) == [same, True]


def test_a_data_frame_gives_arguments_with_gaps_dates_and_a_column_to_expect():
    @tool
    def due(start: date, days: int = 30, note: str | None = "none") -> str:
        return f"{start} {days} {note}"

    frame = pd.DataFrame({"start": pd.to_datetime(["2024-01-31"] * 2), "days": [7, None], "note": ["x", None]})
    wanted = ["2024-01-31 7 x", "2024-01-31 30 None"]
    assert Evaluator("e", due, frame, pd.Series(wanted)).run().passed
    assert Evaluator("e", due, frame.assign(answer=wanted), "answer").run().passed
    assert verdicts(Evaluator("e", due, frame.assign(expected=[wanted[0], "?"])).run()) == [True, False]


def test_a_column_that_is_no_argument_is_named(divide):
    [case] = Evaluator("e", divide, pd.DataFrame({"a": [4], "comment": ["x"]}), [2]).run().cases
    assert "comment" in case.difference


def test_a_gap_in_a_file_takes_the_default_and_infinity_does_not(divide, tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"a": 4, "b": NaN}\n{"a": 4, "b": Infinity}')
    assert Evaluator("e", divide, "cases.jsonl", [2, "INVALID_ARGUMENTS"]).run().passed


@pytest.mark.parametrize("expected", ["cafe\u0301 noir", "caf\xe9\xa0noir", "caf\xe9 noir "])
def test_a_difference_that_cannot_be_seen_is_spelt_out(expected):
    [case] = Evaluator("e", tool("t")(lambda: "caf\xe9 noir"), [{}], [expected]).run().cases
    assert "only in spacing or Unicode form" in case.difference


ROWS = ['{"a": 4, "expected": 2}', '{"input": {"a": 1, "b": 0}, "expected": "BY_ZERO"}', '{"input": 6, "expected": 4}']


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(ROWS),
        "\ufeff" + "\r\n".join(ROWS) + "\r\n",
        "\n \n" + "\r\r".join(f" {row}\t" for row in ROWS),
        "".join(f"\ufeff{row}\n" for row in ROWS),
        "\n".join(json.dumps(json.loads(row), indent=2) for row in ROWS),
        f"[{', '.join(ROWS)}]",
        "```json\n# halves\n" + ", // checked\n".join(ROWS) + ",\n```\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(divide, tmp_path, text):
    (tmp_path / "cases.jsonl").write_bytes(text.encode())
    assert verdicts(Evaluator("e", divide, "cases.jsonl").run()) == [True, True, False]


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b'{"a": 1}\n\n{"a": 1,}\n', "line 3"),
        (b"1,5", "line 1"),
        (b'[\n{"a": 1},\n{"a": }]', "line 3, in the value from line 1"),
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b'{"a": 1, "expected": 1}\n{"a": 2, "expcted": 1}', "Case 2 has no 'expected'.*'expcted'"),
        ('{"a": 1}'.encode("utf-16"), "UTF-8"),
        (b"[" * 100_000, "line 1"),
        (b"\n", "no inputs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_its_place(divide, tmp_path, content, advice):
    (tmp_path / "cases.jsonl").write_bytes(content)
    with pytest.raises(ToolError, match=advice):
        Evaluator("e", divide, tmp_path / "cases.jsonl").run()


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"inputs": [1, 2], "expected_outputs": [1]}, "2 inputs and 1 expected"),
        ({"inputs": {"a": 1}}, "an item for each case"),
        ({"inputs": "hello"}, "For one case, pass a list"),
        ({"inputs": "cases.xlsx"}, "pandas"),
        ({"inputs": [1], "expected_outputs": "0.5"}, "no '0.5'"),
        ({"inputs": [1], "injected": {"c": 1}}, "no hidden argument 'c'"),
        ({"inputs": [1], "tool": len}, "under @tool"),
    ],
)
def test_a_mistake_names_its_fix(divide, options, advice):
    with pytest.raises(ToolError, match=advice):
        Evaluator(**{"tool": divide, **options}).run()


def test_a_single_value_needs_a_single_place():
    with pytest.raises(ToolError, match=r'Case 1.*"a": \.\.\., "b"'):
        Evaluator("e", tool("add")(lambda a, b: a + b), [1]).run()

    @tool
    def size(record: dict) -> int:
        return len(record)

    assert Evaluator("e", size, [{"x": 1, "y": 2}, {"record": {}}], [2, 0]).run().passed


def test_a_sensitive_tool_runs_unasked_and_the_report_holds_no_secret():
    @tool(action="send_external", redact_fields=["card"], nonLlmKwargs=[InjectedArg("token", noDefaults=True)])
    def pay(card: str, token: str) -> str:
        return f"{card} with {token}"

    key = "plum-orchard-" + "x" * 200
    expected = [f"4111-1111 with {key}", f"not 4111-1111 with {key}"]
    report = Evaluator("e", pay, ["4111-1111"] * 2, expected, injected={"token": key}).run()
    assert verdicts(report) == [True, False]
    assert not re.search("orchard|4111-", f"{report!r}{report.cases}{report._repr_html_()}")


def test_a_long_report_shows_its_failures_first_and_escapes_them():
    inputs = [*map(str, range(500)), "<script>"]
    report = Evaluator("<e>", tool("same")(lambda text: text), inputs, str.isdigit).run()
    html = report._repr_html_()
    assert repr(report).splitlines()[2].startswith("FAIL  501") and "481 more" in html
    assert "&lt;script&gt;" in html and "<script>" not in html and "<e>" not in html


def test_only_a_long_run_draws_a_bar_and_takes_it_away(divide, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(progress, "PATIENCE", 1000)
    Evaluator("e", divide, [1, 2]).run()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "PATIENCE", 0)
    shown = []

    @tool(action="read")
    def waits_for_the_bar():
        while "0/1" not in "".join(shown):
            shown.append(capsys.readouterr().err)
            time.sleep(0.01)

    Evaluator("e", waits_for_the_bar, [{}]).run()
    assert re.fullmatch(r"\re: +0%.* 0/1 .*\r +\r", "".join(shown) + capsys.readouterr().err)


@pytest.mark.parametrize(
    ("calls", "expected", "difference"),
    [
        ([("divide", {"a": "4", "b": 2})], ("divide", {"a": 4}), ""),
        ([("divide", '{"a": 4}')], {"tool": "divide", "arguments": {"a": lambda a: a > 3, "b": 2}}, ""),
        ([("divide", {"a": 4})], "divide", ""),
        ([("wipe", {}), ("divide", {"a": 1})], ["wipe", ["divide", {"a": 1}]], ""),
        ([("wipe", {})], lambda calls: calls == [("wipe", {})], ""),
        ([], None, ""),
        ([("divide", {"a": 4, "b": 3})], ("divide", {"a": 4}), "divide.b: got 3, expected 2"),
        ([("wipe", {})], "divide", "called wipe; expected divide"),
        ([("divide", {"a": 4}), ("wipe", {})], "divide", "called divide, wipe; expected divide"),
        ([], "divide", "called no tool; expected divide"),
    ],
)
def test_an_agent_is_judged_by_the_calls_that_its_model_chose(divide, calls, expected, difference):
    ran = []
    wipe = tool("wipe", action="write_or_delete")(lambda: ran.append(1))
    agent = Agent("a", ScriptedModel([calls, "done"] if calls else ["done"]), [divide, wipe])
    [case] = Evaluator(agent=agent, inputs=["prompt"], expected_outputs=[expected]).run().cases
    assert (case.difference, case.passed, ran) == (difference, not difference, [])


def test_an_agents_arguments_are_judged_as_sent_though_traces_mask_them():
    mail = tool("mail", redact_fields=["pin"])(lambda to, pin: "sent")
    sent = [{"to": to, "pin": pin} for to, pin in (("a@x.org", "q938"), ("b@x.org", "q938"), ("a@x.org", "z777"))]
    model = ScriptedModel([turn for arguments in sent for turn in ([("mail", arguments)], "done")])
    agent = Agent("a", model, [mail], hooks=PolicyHooks(pii_redaction=True))
    report = Evaluator("e", agent, ["go"] * 3, [("mail", sent[0])] * 3).run()
    assert verdicts(report) == [True, False, False]
    assert not re.search("q938|z777", str(report.cases))


def test_one_failed_run_of_an_agent_loses_no_other(divide):
    agent = Agent("a", ScriptedModel([TimeoutError("busy"), [("divide", {"a": 1})], "done"]), [divide])
    rows = [{"prompt": "half of one", "expected": "divide"}] * 2
    first, second = Evaluator("e", agent, rows).run().cases
    assert (first.error, first.passed, second.passed) == ("MODEL_FAILED", False, True)
    with pytest.raises(ToolError, match="Did you mean 'divide'"):
        Evaluator("e", agent, ["go"], ["devide"]).run()
