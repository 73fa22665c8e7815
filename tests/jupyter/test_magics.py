"""The magics, in a real kernel."""

import threading
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import ToolError
from notebook_tools.jupyter.options import USAGE, parse_options
from tests.kernels import kernel_in, shown


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with kernel_in(tmp_path_factory.mktemp("project")) as kernel:
        kernel.run("%load_ext notebook_tools")
        yield kernel


@pytest.fixture
def kernel(started):
    started.run(
        "%reset -f\nfrom notebook_tools import InjectedArg, tool\nfrom notebook_tools.tools import catalogue\n"
        "for name in catalogue.drafts(): catalogue.discard(name)"
    )
    return started


def test_the_tool_sees_the_notebook_and_follows_its_variables(kernel):
    kernel.run("import sqlite3\nrate = 2\ndb = sqlite3.connect(':memory:')\ndef taxed(x): return x * rate")
    card = kernel.run(
        "%%tool --inject db --inject fee --action read\n"
        "def price(n: int, db: sqlite3.Connection, fee: int):\n"
        "    'Price it.'\n"
        "    return taxed(db.execute('select ?', [n]).fetchone()[0]) + fee"
    )
    assert "Price it." in card
    assert kernel.run("price.invoke({'n': 1}).error.code") == "'MISSING_INJECTED'"
    assert kernel.run("fee = 1\nprice.invoke({'n': 5}).value") == "11"
    assert kernel.run("fee, rate = 2, 3\nprice.call(n=5), list(price.parameters['properties'])") == "(17, ['n'])"


def test_every_option(kernel):
    kernel.run("import os\nos.environ['SHOP_PORT'] = '8080'")
    kernel.run(
        "%%tool look-up --function find --inject ids={1, 2} --inject unit='a b' --inject port=os.environ['SHOP_PORT'] "
        "--env same=SHOP_PORT:int --factory rows=load --supplied user --init start --timeout 30 --rate-limit=99.5 "
        """--description 'Find it, {fast}' --example {"q": "a b"} --permission network --redact q """
        "--secret unit  # why\n"
        "def start(): log.append('start')\n"
        "def load(): return [7]\n"
        "def find(q: str, ids, unit, port: int, same, rows, user): return [ids, unit, port + same, rows, user, log]\n"
        "log = []"
    )
    assert kernel.run("find.call(q='', user='u')") == "[{1, 2}, 'a b', 16160, [7], 'u', ['start']]"
    assert kernel.run("print(find.name, find.timeout, find.rate_limit, find.description, find.examples)") == (
        "look-up 30 99.5 Find it, {fast} [{'q': '***'}]\n"
    )
    assert kernel.run("[a.name for a in find.nonLlmKwargs if a.is_secret()]") == "['unit', 'port', 'same']"


def test_the_one_function_that_is_plainly_the_tool_is_chosen(kernel):
    kernel.run("%%tool\ndef _a(): return 1\ndef b(): return _a()\ndef c(n: int = 1): return c(n - 1) if n else b()")
    assert kernel.run("type(c).__name__, type(b).__name__, c.call(n=2)") == "('NativePy', 'function', 1)"


def test_a_rerun_updates_the_same_object(kernel):
    kernel.run("%%tool --inject a=1 --inject b=1 --inject d=1\ndef f(a=0, b=0, c=0, d=0): return 'old'")
    kernel.run("held = f.updateNonLlmKwargs([InjectedArg('b', 5), InjectedArg('c', 6), InjectedArg('d', 7)])")
    kernel.run("%%tool --inject b=1 --inject d=2\ndef f(a=0, b=0, c=0, d=0): return [a, b, c, d]")
    assert kernel.run("held is f, list(f.parameters['properties']), held.call()") == "(True, ['a'], [0, 5, 6, 2])"
    kernel.run("@tool\ndef f(a=0, c=0): return c")
    assert kernel.run("held is f, f.call()") == "(True, 6)"


@pytest.mark.parametrize(
    "cell",
    [
        "%%tool\ndef helper(): return 'new'\ndef f(: return helper()",
        "%%tool f --inject absent\ndef helper(): return 'new'\ndef f(): return helper()",
        "%%tool f\ndef helper(): return 'new'\ndef f(): return helper()\n1 / 0",
        "@tool(action='wrong')\ndef f(): return 'new'",
    ],
)
def test_a_failed_rerun_leaves_the_last_good_version(kernel, cell):
    kernel.run("%%tool f\ndef helper(): return 'good'\ndef f(): return helper()")
    assert kernel.attempt(cell).outputs[0].output_type == "error"
    assert kernel.run("f.call(), catalogue.find('f') is f") == "('good', True)"


def test_tracebacks_point_at_the_line_of_the_cell(kernel):
    cell = kernel.attempt("%%tool\n\n\ndef share(n: int):\n    return 1 / n")
    text = shown(kernel.attempt("share.call(n=0)"))
    assert f"Cell In[{cell.execution_count}], line 5" in text
    assert "----> 5     return 1 / n" in text
    assert "notebook_tools" not in text
    text = shown(kernel.attempt("%%tool\ndef f(): ...\nundefined"))
    assert "----> 3 undefined" in text and "run_cell_magic" not in text


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("%%tool --injct x\ndef f(x): ...", "Did you mean '--inject'?"),
        ("%%tool --inject\ndef f(x): ...", "--inject ARG or ARG=EXPR"),
        ("%%tool --inject xx\ndef f(x): ...", "Did you mean 'x'?"),
        ("%%tool --inject x=north\ndef f(x): ...", "text needs quotes"),
        ("%%tool --timeout soon\ndef f(x): ...", "--timeout SECONDS"),
        ("%%tool --action reed\ndef f(x): ...", "Use one of read,"),
        ("%%tool g\ndef f(x): ...", "no function 'g'"),
        ("%%tool\ndef f(): ...\ndef g(): ...", "Name it: %%tool g"),
        ("%%tool\nx = 1", "defines no function"),
        ("%%tool\n\ndef f(x)\n    return x", "line 3"),
        ("%%c3type Absent\ntype A {}", "%%c3type CLASS"),
        ("%tool_load", "%tool_load NAME"),
    ],
)
def test_a_mistake_gets_a_short_message(kernel, cell, words):
    text = shown(kernel.attempt(cell))
    assert words in text
    assert "Traceback" not in text and "notebook_tools" not in text


def test_await_and_magics_work_in_the_cell(kernel):
    kernel.run(
        "%%tool\nimport asyncio\n%env STEP=1\nbase = await asyncio.sleep(0, 4)\n"
        "async def f(): return await asyncio.sleep(0, base)"
    )
    assert kernel.run("f.call(), await f.acall(), await f()") == "(4, 4, 4)"


def test_a_type_declaration_cell(kernel):
    kernel.run("class Sums:\n    @staticmethod\n    def add(a, b): return a + b")
    kernel.run("%%c3type Sums\ntype Maths {\n  add: function(a: !int, b: !int): !int py\n}")
    assert kernel.run("c3.GenaiCore.Tool.C3Method.createFromMethodName(c3.Maths, 'add').call(a='1', b=2)") == "3"
    assert "Line 3" in shown(kernel.attempt("%%c3type Sums\ntype Maths {\n  sub: function()\n}"))


@pytest.mark.parametrize("options", ["", "--timeout 100"])
@pytest.mark.parametrize(("kind", "pause"), [("def", "time.sleep"), ("async def", "await asyncio.sleep")])
def test_interrupting_the_kernel_interrupts_the_tool(kernel, tmp_path, options, kind, pause):
    mark = tmp_path / "running"
    kernel.run(
        f"%%tool {options}\nimport asyncio, threading, time\nended = threading.Event()\n{kind} spin():\n"
        f"    try:\n        open({str(mark)!r}, 'w').close()\n        while True: {pause}(0.01)\n"
        "    finally: ended.set()"
    )

    def interrupt():
        while not mark.exists():
            time.sleep(0.01)
        kernel.interrupt()

    threading.Thread(target=interrupt, daemon=True).start()
    error = kernel.attempt("spin.invoke()").outputs[0]
    runs_on = bool(options) and kind == "def"
    assert error.ename == "KeyboardInterrupt" and ("is still running" in "".join(error.traceback)) == runs_on
    assert runs_on or kernel.run("ended.wait(30)") == "True"


@given(st.lists(st.sampled_from([*USAGE, *"'\"(){}[]=\\# ", " ", " ", "a", "1", "a=", "²"]) | st.text(max_size=3)))
def test_any_line_of_options_raises_only_our_errors(pieces):
    with suppress(ToolError):
        options = parse_options("".join(pieces))
        assert all(option in USAGE for option, _ in options.hidden.values())
