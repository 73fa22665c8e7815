import pickle
import traceback

import pytest

from notebook_tools import NativePy, ToolError
from notebook_tools.tools import catalogue

COUNTER = """
count = None
def start():
    global count
    count = 100
def step(by: int = 1) -> int:
    global count
    count += 10 // by
    return count
"""


def test_each_tool_has_a_fresh_module_and_replaces_the_draft():
    spec = NativePy.Spec(initFunction="start")
    first, second = (NativePy.createFromPySrc(COUNTER, "step", spec=spec) for _ in range(2))
    assert [first.call(), first.call(), second.call()] == [110, 120, 110]
    assert catalogue.find("step") is second


def test_tracebacks_show_the_source():
    with pytest.raises(ZeroDivisionError) as raised:
        NativePy.createFromPySrc(COUNTER, "step").call(by=0)
    frame = traceback.extract_tb(raised.value.__traceback__)[-1]
    assert (frame.lineno, frame.line) == (8, "count += 10 // by")


@pytest.mark.parametrize("source", ["\ufeffdef f():\r\n    return 1\r\n", "\n    def f():\n        return 1\n    "])
def test_source_as_people_paste_it(source):
    assert NativePy.createFromPySrc(source, "f").call() == 1


def test_its_classes_pickle():
    made = NativePy.createFromPySrc("class A: n = 1\ndef f(): return A()", "f").call()
    assert pickle.loads(pickle.dumps(made)).n == 1


def test_source_under_the_decorator_keeps_its_options():
    source = "from notebook_tools import tool\n@tool(action='read', timeout=9)\ndef f(): return 1"
    made = NativePy.createFromPySrc(source, "f", spec=NativePy.Spec(timeout=50))
    assert (made.action, made.timeout, made.call()) == ("read", 50, 1)


@pytest.mark.parametrize(
    ("source", "name", "spec", "words"),
    [
        ("x = 1\ndef f(:\n  pass", "f", None, r"SyntaxError.*\n.*line 2: def f\(:"),
        ("def f(): ...\nreturn 1", "f", None, "line 2"),
        ("def f(): ...\0", "f", None, "null bytes"),
        ("import not_a_package\ndef f(): ...", "f", None, r"No module named 'not_a_package'\n.*line 1"),
        ("raise SystemExit", "f", None, "SystemExit"),
        (COUNTER, "stepp", None, "no function 'stepp'. Did you mean 'step'"),
        (COUNTER, "step", NativePy.Spec(initFunction="begin"), "initFunction 'begin'"),
        (COUNTER, "my step", None, "1 to 64"),
        (COUNTER, "step", [], "must be a Spec"),
        (len, "len", None, "use @tool"),
    ],
)
def test_bad_input_names_the_cause_and_keeps_the_draft(source, name, spec, words):
    good = NativePy.createFromPySrc(COUNTER, "step")
    with pytest.raises(ToolError, match=words):
        NativePy.createFromPySrc(source, name, spec=spec)
    assert catalogue.drafts() == {"step": good}
