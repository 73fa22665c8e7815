"""`new` and `describe`."""

import subprocess
import sys

import pytest

from notebook_tools import InjectedArg, NativePy, Registry, ToolError
from notebook_tools.packages import build, describe, new
from notebook_tools.store.registry_file import RegistryFile
from tests.packages.support import edit, header, write

STYLES = '''
    from pydantic import BaseModel

    import notebook_tools as nt
    from notebook_tools import C3Method, InjectedArg, Tool
    from tools.words import count_words  # described once, where it is defined


    @nt.tool("get-rate", action="read", nonLlmKwargs=[InjectedArg("key", env="RATE_KEY")])
    async def rate(currency: str, key: str) -> str:
        """The rate of a currency."""
        return f"{currency}/{len(key)}"


    class Query(BaseModel):
        text: str


    class Shout(Tool):
        name = "shout"
        description = "Upper-case a text."
        action = "read"
        input_model = Query

        def run(self, input):
            return input.text.upper()


    class Maths:
        @staticmethod
        def double(n: int) -> int:
            """Twice a number."""
            return 2 * n


    def negate(n: int):
        return -n


    double = C3Method.createFromMethodName(Maths, "double", C3Method.Spec(action="read"))
    minus = Tool(name="minus", description="Negate.", executor=negate, action="read")

    if __name__ == "__main__":

        @nt.tool
        def only_in_a_demo(): ...
'''


def test_a_new_package_passes_its_own_test_and_is_described(words, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=words, capture_output=True, text=True)
    assert "2 passed" in done.stdout
    edit(words / "tools/words.py", "text.split()", "text.split(' ')")
    assert describe(words, check=True) == {"count_words": "unchanged"}


@pytest.mark.parametrize(("name", "said"), [("My Tools", "Try 'my-tools'"), ("-", "must be lower-case")])
def test_new_refuses_a_name_that_no_package_can_have(name, said, tmp_path):
    with pytest.raises(ToolError, match=said):
        new(name)
    assert not list(tmp_path.iterdir())


def test_new_overwrites_nothing(tmp_path):
    write("mine", {"notes.txt": "keep"})
    with pytest.raises(ToolError, match="exists already"):
        new("mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("name", "module"), [("3d-maps", "tools_3d_maps"), ("calendar", "tools_calendar")])
def test_new_takes_a_name_that_a_module_should_not_have(cli, name, module):
    status, out, _ = cli("new", name)
    assert (status, f"tools/{module}.py" in out) == (0, True)
    assert build(name).path.name == f"{name}-0.1.0.toolpack"


def test_every_style_is_described_and_all_else_is_kept(words, monkeypatch):
    NativePy.createFromPySrc("def one() -> int:\n    'One.'\n    return 1", "one", spec={"action": "read"}).publish(
        words
    )
    edit(words / "tools.toml", "[pip]", "# Olé\n[pip]   # as typed")
    before = (words / "tools.toml").read_bytes()
    write(
        words, {"tools/styles.py": STYLES, "tools/test_a.py": "import notebook_tools; 1 / 0", "tools/chore.py": "1 / 0"}
    )
    added = dict.fromkeys(["get-rate", "shout", "double", "minus"], "added")
    assert describe(words) == {"count_words": "unchanged", **added}
    after = (words / "tools.toml").read_bytes()
    assert all(part in after for part in before.split(b"\n\n"))
    monkeypatch.setenv("RATE_KEY", "abc")
    tools = Registry.open(words)
    calls = {"get-rate": {"currency": "EUR"}, "shout": {"text": "a"}, "double": {"n": 2}, "minus": {"n": 2}, "one": {}}
    assert [tools.invoke(name, arguments).text for name, arguments in calls.items()] == ["EUR/3", "A", "4", "-2", "1"]
    assert {tools[name].entry.module for name in added} == {"tools/styles.py"}
    assert len(build(words).tools) == 6


def test_a_tool_that_its_module_cannot_name_is_stored_as_source_and_still_follows_the_code(words):
    module = """
        from notebook_tools import tool

        def make(n):
            def times(x: int) -> int:
                "Multiply."
                return x * n
            return tool(f"times{n}", action="read")(times)

        TOOLS = [make(2), make(3)]
    """
    describe(write(words, {"tools/many.py": module}))
    edit(words / "tools/many.py", ", make(3)", "")
    with pytest.raises(ToolError, match="'times3' is not as its entry says"):
        build(words)
    assert describe(words) == {"count_words": "unchanged", "times2": "changed", "times3": "removed"}
    assert Registry.open(words).invoke("times2", {"x": 4}).value == 8


def test_check_writes_nothing_and_describe_follows_the_code(words, cli):
    edit(words / "tools/words.py", "def count_words(", "def count(")
    before = (words / "tools.toml").read_bytes()
    status, out, _ = cli("describe", words, "--check")
    assert (status, out) == (1, "count: to be added\ncount_words: to be removed\n")
    assert (words / "tools.toml").read_bytes() == before
    assert cli("describe", words)[:2] == (0, "count: added\ncount_words: removed\n")
    assert list(RegistryFile.read(words).entries) == ["count"]


def test_all_broken_modules_are_reported_and_nothing_is_lost(words):
    twin = "from notebook_tools import tool\n@tool\ndef count_words(): 'Again.'"
    modules = {
        "a": "x = (",
        "b": "import notebook_tools\nimport not_a_library",
        "c": twin,
        "z": "import os, notebook_tools; os._exit(3)",
    }
    write(words, {f"tools/{name}.py": text for name, text in modules.items()})
    before = (words / "tools.toml").read_bytes()
    with pytest.raises(ToolError) as caught:
        describe(words)
    for said in (
        "tools/a.py, line 1",
        "tools/b.py, line 2",
        "each have a tool 'count_words'",
        "z.py ended the process",
    ):
        assert said in str(caught.value)
    assert (words / "tools.toml").read_bytes() == before


def test_an_argument_that_was_hidden_as_it_was_published_stays_hidden(tmp_path, monkeypatch):
    module = "from notebook_tools import tool\n@tool(action='read')\ndef top(n: int, table: str):\n    'Rows.'\n"
    write(tmp_path, {"tools.toml": header("shop"), "shop_tools.py": module + "    return table"})
    monkeypatch.syspath_prepend(tmp_path)
    __import__("shop_tools").top.updateNonLlmKwargs([InjectedArg("table", "orders")]).publish()
    del sys.modules["shop_tools"]
    edit("shop_tools.py", "n: int", "limit: int")
    edit("shop_tools.py", "'read'", "'read_personal'")
    assert describe() == {"top": "changed"}
    top = Registry.open()["top"]
    assert (list(top.parameters["properties"]), top.action) == (["limit"], "read_personal")
    assert describe(check=True) == {"top": "unchanged"}


def test_a_folder_without_a_manifest(cli):
    status, _, said = cli("describe", "nowhere")
    assert (status, "notebook-tools new NAME" in said) == (1, True)
