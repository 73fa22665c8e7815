import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pydantic import SecretStr

from notebook_tools import InjectedArg, NativePy, ToolError, Toolset, tool


@pytest.fixture
def subtract():
    return NativePy.createFromPySrc("def subtract(a: int, b: int = 1, c: int = 0):\n    return a - b - c", "subtract")


def test_precedence_is_the_call_then_the_injected_arg_then_the_default(subtract):
    assert subtract.updateNonLlmKwargs([InjectedArg(name="b")]) is subtract
    assert subtract.invoke({"a": 5}).value == 4
    subtract.updateNonLlmKwargs([InjectedArg(name="b", defaultValue=10)])
    assert subtract.invoke({"a": 5}).value == subtract.call(a=5) == subtract(5) == -5
    assert subtract.invoke({"a": 5}, {"b": 3}).value == subtract.call(a=5, b=3) == subtract(5, 3) == 2


def test_an_update_merges_by_name_and_removing_reveals(subtract):
    subtract.updateNonLlmKwargs([InjectedArg("b", 2, secret=True)]).updateNonLlmKwargs([InjectedArg("c", 3)])
    subtract.updateNonLlmKwargs([InjectedArg("b", 4), InjectedArg("c", secret=True)])
    assert [(a.name, a.defaultValue, a.secret) for a in subtract.nonLlmKwargs] == [("b", 4, True), ("c", 3, True)]
    assert list(subtract.removeNonLlmKwargs(["b"]).parameters["properties"]) == ["a", "b"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda t: t.updateNonLlmKwargs([InjectedArg("c", 1), InjectedArg("bb", 1)]), "Did you mean 'b'"),
        (lambda t: t.updateNonLlmKwargs([InjectedArg("a")]), "noDefaults=True"),
        (lambda t: t.updateNonLlmKwargs(["a"]), "list of InjectedArg"),
        (lambda t: t.updateNonLlmKwargs([InjectedArg("a", 1, env="A")]), "Keep one"),
        (lambda t: t.updateNonLlmKwargs([InjectedArg("a", factory=3)]), "without calling it"),
        (lambda t: t.updateNonLlmKwargs([InjectedArg("a", factory=lambda x: x)]), "without arguments"),
        (lambda t: t.removeNonLlmKwargs(["absent"]), "not hidden"),
    ],
)
def test_a_bad_edit_names_the_fix_and_changes_nothing(subtract, edit, words):
    with pytest.raises(ToolError, match=words):
        edit(subtract)
    assert list(subtract.parameters["properties"]) == ["a", "b", "c"]


@pytest.mark.parametrize("source", [{"noDefaults": True}, {"env": "NOT_SET_ANYWHERE"}, {"namespace": {}}])
def test_an_unavailable_source_never_falls_back_to_the_default(source):
    calls = []
    f = tool("f", nonLlmKwargs=[InjectedArg("tenant", **source)])(lambda tenant="all": calls.append(tenant))
    result = f.invoke({})
    assert (result.error.code, calls) == ("MISSING_INJECTED", [])
    assert "tenant" not in result.text
    with pytest.raises(ToolError, match=r"tenant|NOT_SET_ANYWHERE"):
        f.call()


def test_a_misspelt_injected_name_does_not_run_with_the_default(subtract):
    result = subtract.updateNonLlmKwargs([InjectedArg("b", 1)]).invoke({"a": 1}, {"bb": 2})
    assert "Did you mean 'b'" in result.error.advice


def test_a_toolset_gives_each_tool_its_own_injected_values(subtract):
    other = tool("other", nonLlmKwargs=[InjectedArg("db", noDefaults=True)])(lambda db: db)
    tools = Toolset([subtract.updateNonLlmKwargs([InjectedArg("b")]), other])
    assert tools.invoke("subtract", {"a": 5}, {"b": 2, "db": "x"}).value == 3
    assert not tools.invoke("subtract", {"a": 5}, {"bb": 2}).ok
    assert tools.invoke("subtrakt", {}).text.startswith("UNKNOWN_TOOL: There is no tool 'subtrakt'. Did you mean")


def test_variables_take_the_parameters_type_and_come_from_dotenv_too(monkeypatch):
    names = ("port", "token", "headers", "code")

    @tool(nonLlmKwargs=[InjectedArg(name, env=name.upper(), secret=False) for name in names])
    def f(port: int, token: SecretStr, headers: dict[str, str], code: str | None):
        return [port + 1, len(token.get_secret_value()), headers, code]

    Path(".env").write_text(
        '\ufeffPORT=1\r\nTOKEN="a${PORT}bcd"\r\nexport HEADERS=\'{"a": "b"}\'\r\nCODE=007\r\n', encoding="utf-8"
    )
    monkeypatch.setenv("PORT", "80")
    assert f.invoke().value == [81, 5, {"a": "b"}, "007"]
    monkeypatch.setenv("PORT", "eighty")
    assert f.invoke().text.startswith("MISSING_INJECTED: The environment variable PORT does not hold")


def test_live_objects_are_passed_as_they_are():
    connection = sqlite3.connect(":memory:")

    @tool(nonLlmKwargs=[InjectedArg("conn", connection)])
    def ask(conn: sqlite3.Connection, sql: str):
        return [conn is connection, conn.execute(sql).fetchone()[0]]

    assert ask.invoke({"sql": "select 7"}).value == ask("select 7") == ask(connection, "select 7") == [True, 7]


@pytest.mark.parametrize("option", ["initFunction", "factory"])
def test_set_up_runs_once_under_concurrent_calls_and_again_after_a_failure(option):
    runs, barrier = [], threading.Barrier(8)

    def set_up():
        runs.append(1)
        time.sleep(0.02)
        if len(runs) == 1:
            raise OSError("not ready")

    options = (
        {"initFunction": set_up} if option == "initFunction" else {"nonLlmKwargs": [InjectedArg("x", factory=set_up)]}
    )
    f = tool("f", **options)(lambda x=None, y=None: len(runs))
    assert runs == []
    assert "not ready" in f.invoke().text
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: (barrier.wait(), f.invoke().value)[1], range(8))) == [2] * 8
    assert f.updateNonLlmKwargs([InjectedArg("y")]).invoke().value == 2


def test_a_hidden_mutable_default_is_fresh():
    @tool(nonLlmKwargs=[InjectedArg("bag")])
    def pack(bag: list = []):  # noqa: B006
        bag.append(1)
        return bag

    assert pack.invoke().value == pack.invoke().value == [1]


def test_examples_lose_their_hidden_arguments():
    @tool(examples=[{"town": "Eastby", "key": "k"}])
    def f(town: str, key: str): ...

    assert f.updateNonLlmKwargs([InjectedArg("key", "k")]).examples == [{"town": "Eastby"}]


def test_a_preview_never_prints_a_large_or_live_object():
    values = [[{"a": 1}] * 10**6, sqlite3.connect(":memory:"), {"unit": "kg"}]
    assert [InjectedArg("x", v).preview() for v in values] == ["<list of 1,000,000>", "<Connection>", "{'unit': 'kg'}"]
