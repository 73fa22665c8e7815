"""What the messy notebooks do not show: scripts, modules, the words of refusals, limits, and generated histories."""

import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from notebook_tools import C3Method, NativePy, Registry, Tool, tool
from notebook_tools.builtin import FileReadTool
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.status import entry_for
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


def rebuilt(live, root):
    live.publish(root, replace=True)
    return Registry.open(root)[live.name]


def refusal(live, root):
    with pytest.raises(PublishError) as caught:
        live.publish(root)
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
    entry = entry_for(shell.user_ns["t"], tmp_path)
    assert entry.source == textwrap.dedent("""\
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
    assert entry.requirements == ()


def test_running_the_cells_again_changes_no_byte(shell, tmp_path):
    cells = ["A = 1", "def f(): return A + g()", "def g(): return B", "B = 2", "X = [f]"]
    sources = set()
    for order in (cells, cells + cells):
        start(shell)
        run(shell, *order, READS_X)
        sources.add(entry_for(shell.user_ns["t"], tmp_path).source)
    assert len(sources) == 1


@pytest.mark.parametrize(
    "cell",
    [
        'PASSWORD = "hunter2" + "-hunter2"\nX = len(PASSWORD)',
        'X = {"password": "hunter2" + "-" + "hunter2"}',
        'def connect(user, password): return [user, password]\nX = connect("bob", "hunter2" + "-hunter2")',
        'def X(): return dict(api_key="".join(["hunter2", "-hunter2"]))',
    ],
)
def test_a_credential_typed_in_pieces_is_refused(shell, tmp_path, cell):
    run(shell, cell, READS_X)
    assert "hunter2" not in str(refusal(shell.user_ns["t"], tmp_path))
    assert not (tmp_path / "tools.toml").exists()


def test_a_credential_is_refused_by_its_line_and_never_quoted(shell, tmp_path):
    run(shell, "import os\n\ndef X():\n    password = 'hunter2-hunter2'\n    return password", READS_X)
    message = str(refusal(shell.user_ns["t"], tmp_path))
    assert "`password`, in line 4 of In[2]" in message
    assert "--env" in message
    assert "hunter2" not in message


def test_cells_that_the_history_never_stored(shell, tmp_path):
    run(shell, "X = 1", "def f(): return 1", "X = 2", "def f(): return 2", "X = 1", store_history=False)
    run(shell, '@tool\ndef t() -> list:\n    "Both."\n    return [X, f()]', store_history=False)
    assert rebuilt(shell.user_ns["t"], tmp_path).call() == [1, 2]


def test_another_variable_is_never_asked_anything(shell, tmp_path):
    odd = "class Odd:\n    def __getattribute__(self, name): raise OSError('asked')\nproxy = Odd()\nheld = [proxy]"
    run(shell, odd, "X = [1]\nX.append(2)", READS_X)
    assert rebuilt(shell.user_ns["t"], tmp_path).call() == [1, 2]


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
    assert "is not what its statement, in line 1 of script.py, gives now" in str(
        refusal(tool(namespace["t"]), tmp_path)
    )


def test_a_function_without_source_is_refused(tmp_path):
    namespace = {}
    exec("def t() -> int:\n    return 1", namespace)
    assert "has no source" in str(refusal(tool(namespace["t"]), tmp_path))


def test_a_stock_tool_keeps_its_root(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "note.txt").write_text("hello")
    assert "hello" in rebuilt(FileReadTool(root=tmp_path / "data"), tmp_path).invoke({"path": "note.txt"}).text


def test_installed_code_is_stored_by_reference(tmp_path):
    from packaging.utils import canonicalize_name

    again = rebuilt(tool(canonicalize_name), tmp_path)
    assert again.entry.module == "packaging.utils"
    assert [needed.split("==")[0] for needed in again.entry.requirements] == ["packaging"]
    assert again.call(name="A_b") == "a-b"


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
    assert entry_for(live, tmp_path).source == source
    assert entry_for(rebuilt(live, tmp_path), tmp_path).source == source


def test_source_that_uses_a_name_it_never_defines_is_refused(tmp_path):
    assert refusal(NativePy.createFromPySrc("def t() -> int:\n    return RATE", "t"), tmp_path).names == ("RATE",)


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


@settings(max_examples=settings().max_examples // 5)
@given(st.lists(st.lists(statements(), min_size=1, max_size=3), min_size=1, max_size=7))
def test_any_history_gives_the_same_answer_or_a_refusal_and_leaks_nothing(module_shell, tmp_path, monkeypatch, cells):
    (tmp_path / "word").write_text("FROM-A-FILE")
    (tmp_path / "tools.toml").unlink(missing_ok=True)
    monkeypatch.setenv("WORD", "FROM-THE-ENVIRONMENT")
    start(module_shell)
    run(module_shell, "import os\np, q, r, s = [], {'k': []}, [0], 5")
    for cell in cells:
        module_shell.run_cell("\n".join(cell), store_history=True)
    run(module_shell, SHOW)
    live = module_shell.user_ns["t"]
    try:
        again = rebuilt(live, tmp_path)
    except PublishError as error:
        assert "FROM-" not in str(error)
        reject()  # Hypothesis fails the test if most histories are refused
    assert "FROM-" not in (tmp_path / "tools.toml").read_text()
    same = lambda value: re.sub(r"<[^>]*>", "<>", str(value))  # noqa: E731
    assert same(again.invoke().text) == same(live.invoke().text), again.entry.source


def test_a_value_that_can_be_neither_made_again_nor_saved_is_named(shell, tmp_path):
    run(shell, "import threading\nX = threading.local()\nX.at = open('log', 'w')", READS_X)
    assert refusal(shell.user_ns["t"], tmp_path).names == ("X",)
