"""What the messy notebooks do not show: scripts, modules, the words of refusals, limits, and generated histories."""

import ast
import gc
import re
import subprocess
import sys
import textwrap
import tracemalloc
from dataclasses import dataclass, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_tools import C3Method, InjectedArg, NativePy, Registry, Tool, ToolError, tool
from notebook_tools.builtin import FileReadTool
from notebook_tools.core.definition import Spec
from notebook_tools.tools.origin import Origin
from notebook_tools.publishing.portable import GatherError, Portable, make_portable, portable_of
from notebook_tools.publishing.loading import rebuild
from tests.publishing.shells import run, shell_here, start

READS_X = '@tool\ndef t() -> object:\n    "X."\n    return X'


@pytest.fixture(scope="module")
def module_shell():
    with shell_here() as shell:
        yield shell


@pytest.fixture
def shell(module_shell):
    start(module_shell)
    return module_shell


def rebuilt(live, root, modules=None):
    portable = make_portable(live, root)
    return rebuild(portable, live.name, replace(live.definition.spec, initFunction=None), root, modules)


def refusal(live, root):
    with pytest.raises(GatherError) as caught:
        make_portable(live, root)
    return caught.value


def test_the_source_reads_as_a_person_would_have_written_it(shell, tmp_path):
    run(
        shell,
        "import math, os\nimport numpy as np\nfrom decimal import Decimal",
        "# VAT by country\nRATES = {'fr': Decimal('0.2')}\nUNUSED = 1",
        "def with_tax(amount, country):\n    return amount * (1 + RATES[country])  # gross",
        "RATES['de'] = Decimal('0.19')",
        "@tool(action='read')\ndef t(amount: int) -> int:\n    'Gross.'\n    return math.ceil(with_tax(amount, 'de'))",
    )
    portable = make_portable(shell.user_ns["t"], tmp_path)
    assert portable.source == textwrap.dedent("""\
        import math
        from decimal import Decimal

        # VAT by country
        RATES = {"fr": Decimal("0.2"), "de": Decimal("0.19")}


        def with_tax(amount, country):
            return amount * (1 + RATES[country])  # gross


        def t(amount: int) -> int:
            'Gross.'
            return math.ceil(with_tax(amount, 'de'))
        """)
    assert portable.requirements == ()
    assert ("RATES", "constant", "its current value") in portable.report
    assert ("with_tax", "function", "copied from In[4]") in portable.report


def test_the_order_in_which_cells_ran_changes_no_byte(shell, tmp_path):
    cells = ["A = 1", "def f(): return A + g()", "def g(): return B", "B = 2", "X = [f]"]
    sources = set()
    for order in (cells, [cells[index] for index in (3, 2, 1, 0, 4)], cells + cells):
        start(shell)
        run(shell, *order, READS_X)
        sources.add(make_portable(shell.user_ns["t"], tmp_path).source)
    assert len(sources) == 1


def test_a_refusal_names_the_global_where_it_came_from_and_both_fixes(shell, tmp_path):
    (tmp_path / "rate.txt").write_text("0.2")
    run(shell, "text = 'x'\ntext = open('rate.txt').read()", "X = float(text)", READS_X)
    message = str(refusal(shell.user_ns["t"], tmp_path))
    assert "`X` got its value from a file (line 2 of In[2])" in message
    assert "Either inject it" in message
    assert "initFunction" in message


def test_a_credential_is_refused_by_its_line_and_never_quoted(shell, tmp_path):
    run(shell, "import os\n\ndef X():\n    password = 'hunter2-hunter2'\n    return password", READS_X)
    message = str(refusal(shell.user_ns["t"], tmp_path))
    assert "`password`, in line 4 of In[2]" in message
    assert "--env" in message
    assert "hunter2" not in message


def test_code_for_a_worker_may_hold_what_is_never_stored(shell, tmp_path):
    run(shell, "import time\nX = ['sk-0123456789ABCDEFabcdef', time.time()]", READS_X)
    live = shell.user_ns["t"]
    portable = portable_of("t", live.origin, Spec(), tmp_path, stored=False)
    assert rebuild(portable, "t", Spec(), tmp_path).call() == live.call()


def test_cells_that_the_history_never_stored(shell, tmp_path):
    run(shell, "X = 1", "def f(): return 1", "X = 2", "def f(): return 2", "X = 1", store_history=False)
    run(shell, '@tool\ndef t() -> list:\n    "Both."\n    return [X, f()]', store_history=False)
    assert rebuilt(shell.user_ns["t"], tmp_path).call() == [1, 2]


def test_large_values_are_refused_without_being_copied_or_shown(shell, tmp_path):
    run(
        shell,
        "import numpy as np, pandas as pd\nclass Watched(pd.DataFrame):\n    __repr__ = __iter__ = __eq__ = None",
        "table = Watched(np.zeros((1 << 24, 8)), copy=False)\narray = np.zeros(1 << 27)\nnested = {'a': [table]}",
        '@tool\ndef t() -> int:\n    "Rows."\n    return len(table) + len(array) + len(nested)',
    )
    tracemalloc.start()
    error = refusal(shell.user_ns["t"], tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error.names == ("table", "array")  # `nested` names `table`
    assert "examined" not in str(error)
    assert peak < 20e6


def test_an_object_that_raises_when_looked_at_is_refused(shell, tmp_path):
    run(shell, "class Odd:\n    def __getattribute__(self, name): raise OSError('private')\nX = [Odd()]", READS_X)
    error = refusal(shell.user_ns["t"], tmp_path)
    assert error.names == ("X",)
    assert "private" not in str(error)


def test_a_long_chain_of_helpers_and_of_changes(shell, tmp_path):
    helpers = "\n".join(f"def f{n}(x): return f{n + 1}(x) if x else n" for n in range(1000))
    run(shell, helpers + "\nf1000 = abs\nn = 0\n" + "n = n + 1\n" * 1000, "X = f0", READS_X)
    assert rebuilt(shell.user_ns["t"], tmp_path).call()(0) == 1000


def test_methods_of_one_object_share_it_again(shell, tmp_path):
    run(
        shell,
        "class Cart:\n    def __init__(self): self.items = []\n"
        "    def add(self, item: str) -> None:\n        'Add.'\n        self.items.append(item)\n"
        "    def show(self) -> list:\n        'Show.'\n        return self.items",
        "tools = Toolset.from_object(Cart())\ntools.publish()",
    )
    registry = Registry.open(tmp_path)
    registry["add"].call(item="tea")
    assert registry["show"].call() == ["tea"]
    assert Registry.open(tmp_path)["show"].call() == []


def test_a_script_is_read_up_to_the_line_that_is_running(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "words.txt").write_text("hello")
    script = """\
        from pathlib import Path
        from notebook_tools import tool
        RATE = 2
        RATE += 1

        def main():
            offset = 4
            @tool
            def t(x: int) -> list:
                "Scale."
                return [x * RATE + offset, Path(__file__).with_name("words.txt").read_text()]
            t.publish()

        if __name__ == "__main__":
            main()
            RATE = len(open("words.txt").read())
        """
    (tmp_path / "script.py").write_bytes(b"\xef\xbb\xbf" + textwrap.dedent(script).replace("\n", "\r\n").encode())
    subprocess.run([sys.executable, "script.py"], check=True, capture_output=True)
    assert Registry.open(tmp_path)["t"].call(x=1) == [7, "hello"]
    assert str(tmp_path) not in (tmp_path / "tools.toml").read_text()


def test_a_tool_made_inside_a_function_of_a_module_outside_the_project(tmp_path):
    from pydantic import BaseModel, Field

    class Order(BaseModel):
        count: int = Field(gt=0)

    price = 3

    @tool
    def total(order: Order, extra: int = Field(1, ge=0)) -> str:
        """Total."""
        return textwrap.indent(str(order.count * price + extra), "$")

    again = rebuilt(total, tmp_path)
    assert again.parameters == total.parameters
    assert again.call(order={"count": 2}) == "$7"


def test_a_subclass_and_a_dataclass_made_inside_a_function(tmp_path):
    from pydantic import BaseModel

    class Number(BaseModel):
        n: int

    class Double(Tool):
        name, description = "double", "Double."
        input_model = Number

        def run(self, input):
            return 2 * input.n

    @dataclass
    class Scale:
        by: int

        def times(self, n: int) -> int:
            return self.by * n

    assert rebuilt(Double(), tmp_path).call(n=2) == 4
    assert rebuilt(C3Method.createFromObjAndMethodName(Scale(3), "times"), tmp_path).call(n=2) == 6


def test_a_file_edited_since_it_ran_is_refused(tmp_path):
    file = tmp_path / "script.py"
    file.write_text("def t() -> int:\n    return 1\n")
    namespace = {"__name__": "__main__", "__file__": str(file)}
    exec(compile(file.read_text(), str(file), "exec"), namespace)
    file.write_text("def t() -> int:\n    return 20\n")
    assert "other text than its file has now" in str(refusal(tool(namespace["t"]), tmp_path))


def test_a_function_without_source_is_refused(tmp_path):
    namespace = {}
    exec("def t() -> int:\n    return 1", namespace)
    assert "has no source" in str(refusal(tool(namespace["t"]), tmp_path))


def test_a_stock_tool_keeps_its_root(tmp_path):
    (tmp_path / "data").mkdir()
    assert rebuilt(FileReadTool(root=tmp_path / "data"), tmp_path).root == tmp_path / "data"


def test_installed_code_is_stored_by_reference(tmp_path):
    from packaging.utils import canonicalize_name

    portable = make_portable(tool(canonicalize_name), tmp_path)
    assert portable.module == "packaging.utils"
    assert [needed.split("==")[0] for needed in portable.requirements] == ["packaging"]
    assert rebuild(portable, "name", Spec(), tmp_path).call(name="A_b") == "a-b"


@pytest.mark.parametrize(
    "source",
    [
        'def t() -> str:\n    return """a\\\n\\\\b\'\'\'"""',
        "\n\n# first\r\nX = 1 ;Y = 2\r\n\r\ndef t() -> int: return X\r\n# last",
        '"""Doc."""\nfrom __future__ import annotations\nprint("hi")\n\x0c\ndef t() -> int:\n\treturn 1\n\n\n\n',
        "from math import *\ndef t() -> float: return pi\nif __name__ == '__main__':\n    print(t(), missing)\n",
    ],
)
def test_source_of_its_own_is_kept_exactly_and_again_after_a_load(source, tmp_path):
    live = NativePy.createFromPySrc(source, "t")
    assert make_portable(live, tmp_path).source == source
    assert make_portable(rebuilt(live, tmp_path), tmp_path).source == source


def test_source_that_uses_a_name_it_never_defines_is_refused(tmp_path):
    assert refusal(NativePy.createFromPySrc("def t() -> int:\n    return RATE", "t"), tmp_path).names == ("RATE",)


def test_a_tool_that_only_its_runtime_can_load(shell, tmp_path):
    run(shell, "SCALE = 2\nSCALE += 1")
    source = "!echo\nimport sklearn, only_there\nMODEL = only_there.load()\ndef t() -> int:\n    return SCALE\n"
    portable = portable_of("t", Origin("cell", None, "t", source, shell.user_ns), Spec(), tmp_path)
    assert portable.source == "SCALE = 3\n\n" + source.removeprefix("!echo\n")
    assert [needed.split("==")[0] for needed in portable.requirements] == ["only_there", "scikit-learn"]


def test_a_loaded_method_tool_gathers_to_the_same_record(shell, tmp_path):
    run(shell, "class A:\n    def __init__(self, n): self.n = n + 1\n    def get(self) -> int: return self.n\na = A(1)")
    live = C3Method.createFromObjAndMethodName(shell.user_ns["a"], "get")
    assert make_portable(rebuilt(live, tmp_path), tmp_path) == make_portable(live, tmp_path)


def test_a_name_that_stored_code_lacks_is_reported(tmp_path):
    portable = Portable("function", "t", source="def t(x: int = 0): ...", factories={"x": "gone"})
    with pytest.raises(ToolError, match="has no 'gone'"):
        rebuild(portable, "t", Spec(nonLlmKwargs=[InjectedArg("x", noDefaults=True)]), tmp_path)
    with pytest.raises(ToolError, match=r"gone\.py is not in"):
        rebuild(Portable("function", "t", module="gone.py"), "t", Spec(), tmp_path)


# Statements over four names. `SECRET` stands for text from a file, and `VARIABLE` for text from the environment.
STATEMENTS = [
    *("A = 1", "A = 'text'", "A = [1]", "A = {'k': []}", "A = B", "A = [B, C]", "A = {'k': B}", "A = str(B)"),
    *("A = SECRET", "A = VARIABLE", "A = [VARIABLE]", "A, B = B, A", "A = B = []", "A += B", "del A", "A = A"),
    *(
        "A.append(B)",
        "A.append(SECRET)",
        "A['k'] = B",
        "A['k'] = VARIABLE",
        "A['k'].append(C)",
        "A = B['k']",
        "A = B[0]",
    ),
    *("for A in list(B): C.append(A)", "A = [str(x) for x in B]", "if B: A = 2", "A = list(B)", "A = dict(B)", "1 / 0"),
    *("try:\n    A = B[0]\nexcept Exception:\n    A = C", "def A(): return B", "def A(x=B): return x", "A = B()"),
    *("A = lambda: B", "def A():\n    global B\n    B = C", "def A(): B.append(C)", "A()", "A(B)", "%time A = B"),
    *("def A(x): x.append(C)", "class A:\n    k = B", "class A:\n    def __init__(self): self.k = B", "A.k = B"),
    *(
        "A = B.k",
        "A = (lambda x: lambda: x)(B)",
        "A = B if C else 3",
        "A.extend(B)",
        "A.update(B)",
        "A = B + C",
        "A = A[0]",
    ),
]
SHOW = """
def show(value, depth=0):
    if depth > 5: return "..."
    if isinstance(value, dict): return {key: show(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list): return [show(item, depth + 1) for item in value]
    if isinstance(value, (int, str, type(None))): return value
    if hasattr(value, "__code__"): return ["function", show(list(value.__defaults__ or ()), depth + 1)]
    return ["object", show(getattr(value, "k", None), depth + 1)]
@tool
def t() -> list:
    "Show."
    return [show(p), show(q)]
"""


@st.composite
def statements(draw):
    a, b, c = draw(st.permutations("pqrs"))[:3]
    names = {"A": a, "B": b, "C": c, "SECRET": "open('word').read()", "VARIABLE": "os.environ['WORD']"}
    return re.sub(r"\b[A-Z]+\b", lambda m: names.get(m[0], m[0]), draw(st.sampled_from(STATEMENTS)))


@settings(max_examples=max(60, settings().max_examples // 2))
@given(st.lists(st.lists(statements(), min_size=1, max_size=3), min_size=1, max_size=7))
def test_any_history_gives_the_same_answer_or_a_refusal_and_leaks_nothing(module_shell, tmp_path, monkeypatch, cells):
    (tmp_path / "word").write_text("FROM-A-FILE")
    monkeypatch.setenv("WORD", "FROM-THE-ENVIRONMENT")
    start(module_shell)
    run(module_shell, "import os\np, q, r, s = [], {'k': []}, [0], 5")
    for cell in cells:
        module_shell.run_cell("\n".join(cell), store_history=True)
    run(module_shell, SHOW)
    live = module_shell.user_ns["t"]
    try:
        portable = make_portable(live, tmp_path)
    except GatherError as error:
        assert "examined" not in str(error)
        assert "FROM-" not in str(error)
        return
    assert "FROM-" not in portable.source
    ast.parse(portable.source)
    same = lambda value: re.sub(r"<[^>]*>", "<>", str(value))  # noqa: E731
    assert same(rebuild(portable, "t", Spec(), tmp_path).invoke().text) == same(live.invoke().text), portable.source


def test_tools_in_a_runtime_are_not_told_to_inject_what_they_share(shell, tmp_path):
    run(shell, "X = []", '@tool\ndef add(n: int) -> None:\n    "Add."\n    X.append(n)', READS_X)
    live = shell.user_ns["t"]
    assert "inject" in str(refusal(live, tmp_path))
    with pytest.raises(GatherError, match=r"in a runtime share no globals\. Make both tools methods") as caught:
        portable_of("t", live.origin, live.definition.spec, tmp_path, stored=False)
    assert "inject" not in str(caught.value)


def test_a_refusal_leaves_the_garbage_collector_running(shell, tmp_path):
    run(shell, "X = iter([])", READS_X)
    assert refusal(shell.user_ns["t"], tmp_path).names == ("X",)
    assert gc.isenabled()


def test_a_value_from_outside_is_not_sent_to_the_option_that_would_store_it(shell, tmp_path):
    run(shell, "import time\nX = time.time()", READS_X)
    message = str(refusal(shell.user_ns["t"], tmp_path))
    assert "--factory X=FUNC" in message
    assert "--inject" not in message
