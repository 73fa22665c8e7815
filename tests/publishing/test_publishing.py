import asyncio
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import SecretStr

from notebook_tools import InjectedArg, NativePy, Registry, ToolError, Toolset
from notebook_tools.publishing import publish as publishing
from notebook_tools.publishing.loading import Loader
from notebook_tools.publishing.status import entry_for, status
from notebook_tools.store.registry_file import RegistryFile
from tests.publishing.every_style import ANSWERS, FORMAT_1, SECRETS, answers

FILE = Path("tools.toml")
KEY = "planted-4c1f09be77aa"


def make(name="add", body="a + 1", parameters="a: int", hidden=(), before=""):
    source = f"{before}def {name.replace('-', '_')}({parameters}):\n    return {body}\n"
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(nonLlmKwargs=list(hidden)))


def entries():
    return RegistryFile.read().entries


@pytest.fixture
def unchecked(monkeypatch):
    """Leaves out the fresh process, for tests that publish often and are about something else."""
    monkeypatch.setattr(publishing, "check", lambda *arguments: None)


@pytest.fixture
def in_notebook(tmp_path, monkeypatch):
    def enter(name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
        monkeypatch.setenv("JPY_SESSION_NAME", str(tmp_path / name))

    return enter


def test_the_first_release_s_registry_opens_and_answers(tmp_path):
    project = shutil.copytree(FORMAT_1, tmp_path / "project")
    (project / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in SECRETS.items()))
    registry = Registry.open(project)
    assert answers(registry) == ANSWERS
    assert {entry.style for entry in registry.file.entries.values()} == {"function", "subclass", "executor", "method"}
    assert list(registry["weather"].parameters["properties"]) == ["city"]
    assert (registry["price"].timeout, registry["price"].examples) == (30, [{"net": 8}])


def test_publish_change_and_unpublish(capsys):
    tool = make()
    assert status(tool).state == "draft"
    assert tool.publish() is tool
    assert "Published add to tools.toml, as version 1" in capsys.readouterr().err
    assert Registry.open()["add"].call(a=1) == 2
    written = FILE.read_bytes()

    make().publish()
    assert FILE.read_bytes() == written
    assert "unchanged" in capsys.readouterr().err
    assert (status(tool).state, status(tool).version) == ("published", 1)

    tool = make(body="a + 2")
    assert status(tool).state == "changed"
    assert "-    return a + 1\n+    return a + 2" in status(tool).diff
    tool.publish()
    assert entries()["add"].version == 2

    assert tool.unpublish() is tool
    assert FILE.read_text() == "format = 1\n"
    with pytest.raises(ToolError, match="no tool 'add'"):
        tool.unpublish()


@pytest.mark.parametrize(
    ("before", "parameters", "message"),
    [
        ("import only_in_this_process\n", "a: only_in_this_process.Kind", "only_in_this_process"),
        ("import os\nfrom typing import Literal\n", "a: Literal[os.getpid()]", r"another schema.*\(in a\)"),
        (f"import os\nif os.getpid() != {os.getpid()}:\n    os._exit(3)\n", "a: int", "ended with status 3"),
    ],
    ids=["import", "schema", "exit"],
)
def test_what_a_fresh_process_cannot_load_is_refused_with_the_rest(monkeypatch, before, parameters, message):
    module = type(sys)("only_in_this_process")
    module.Kind = int
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ToolError, match=message):
        Toolset([make("fine"), make(parameters=parameters, before=before)]).publish()
    assert not FILE.exists()


def test_publishing_runs_neither_the_tool_nor_its_set_up():
    source = "def start(): open('init', 'w')\ndef make(): open('factory', 'w')\ndef go(x): open('call', 'w')\n"
    tool = NativePy.createFromPySrc(source, "go", spec=NativePy.Spec(initFunction="start"))
    tool.updateNonLlmKwargs([InjectedArg("x", factory=tool.origin.namespace["make"])]).publish()
    assert sorted(os.listdir()) == [".notebook-tools", "tools.toml"]


@pytest.mark.parametrize(
    ("annotation", "argument", "text"),
    [
        ("", InjectedArg("api_key", KEY), KEY),
        ("", InjectedArg("x", SecretStr(KEY)), KEY),
        ("", InjectedArg("x", KEY.encode(), secret=True), KEY),
        ("", InjectedArg("x", 90817263, secret=True), "90817263"),
        ("", InjectedArg("auth", ("ann", KEY)), json.dumps(["ann", KEY])),
        ("", InjectedArg("x", {"db": {"password": KEY}, "port": 1}), json.dumps({"db": {"password": KEY}, "port": 1})),
        (": dict[str, SecretStr]", InjectedArg("x", {"a": SecretStr(KEY)}), json.dumps({"a": KEY})),
    ],
)
def test_a_secret_becomes_a_variable_and_keeps_its_type(tmp_path, annotation, argument, text):
    name = argument.name
    tool = make("get-it", name, name + annotation, [argument], before="from pydantic import SecretStr\n")
    entry = entry_for(tool, tmp_path)
    assert KEY not in repr(entry) and "90817263" not in repr(entry)
    loaded = Loader(tmp_path).load(entry)
    assert loaded.invoke({}).error.code == "MISSING_INJECTED"
    Path(".env").write_text(f"GET_IT_{name.upper()}='{text}'\n")
    assert loaded.call() == argument.defaultValue
    assert type(loaded.call()) is type(argument.defaultValue)


def test_a_key_from_the_environment_is_a_secret_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    entry = entry_for(make(parameters="a, b", hidden=[InjectedArg("a", f"v1/{KEY}"), InjectedArg("b", "id")]), tmp_path)
    assert [(item.env, item.value) for item in entry.inject] == [("ADD_A", None), (None, '"id"')]


def test_a_secret_that_is_also_in_the_text_is_refused(tmp_path):
    tool = make(parameters=f"a={KEY!r}", hidden=[InjectedArg("a", secret=True)])
    with pytest.raises(ToolError, match="line 1") as refusal:
        entry_for(tool, tmp_path)
    assert KEY not in str(refusal.value)


def test_a_value_that_is_left_to_the_caller_is_the_report_s_first_line(unchecked, capsys):
    hidden = [InjectedArg("a", noDefaults=True), InjectedArg("b", {"password": SecretStr(KEY)})]
    make(body="a", parameters="a, b=1", hidden=hidden).publish()
    assert "no server can call it, because `a` and `b` must be supplied" in capsys.readouterr().err.splitlines()[0]
    tool = Registry.open()["add"]
    assert tool.invoke({}, {"a": 5}).error.code == "MISSING_INJECTED"
    assert tool.invoke({}, {"a": 5, "b": 0}).value == 5


def test_made_up_variables_never_collide_and_never_move(unchecked):
    def secret(tool, argument):
        return make(tool, argument, argument, [InjectedArg(argument, KEY, secret=True)])

    make("named", hidden=[InjectedArg("a", env="A_B_C_2")]).publish()
    Toolset([secret("a_b", "c"), secret("a", "b_c")]).publish()
    secret("a-b", "c").publish()
    publishing.unpublish(["a_b"])
    secret("a", "b_c").publish()
    found = {name: (entry.inject[0].env, entry.version) for name, entry in entries().items()}
    assert found == {"named": ("A_B_C_2", 1), "a": ("A_B_C_3", 1), "a-b": ("A_B_C_4", 1)}


def test_no_path_of_the_checkout_is_stored(tmp_path):
    before = "from pathlib import Path\nfrom notebook_tools import project_path\n"
    hidden = [InjectedArg("b", tmp_path / "data")]
    make(body="[a, b]", parameters="b, a: Path = project_path('out')", hidden=hidden, before=before).publish()
    assert str(tmp_path) not in FILE.read_text()
    clone = tmp_path / "clone"
    clone.mkdir()
    shutil.copy(FILE, clone)
    assert Registry.open(clone)["add"].call() == [clone / "out", clone / "data"]


def test_another_notebook_s_tool_needs_replace(unchecked, in_notebook):
    FILE.write_text("format = 1\n")
    in_notebook("notebooks/first.ipynb")
    make().publish()
    make(body="a + 2").publish()
    written = FILE.read_bytes()

    in_notebook("second.ipynb")
    make(body="a + 2").publish()
    with pytest.raises(ToolError, match=r"from notebooks/first\.ipynb.*replace=True"):
        make(body="a + 3").publish()
    assert FILE.read_bytes() == written

    make(body="a + 3").publish(replace=True)
    assert (entries()["add"].notebook, entries()["add"].version) == ("second.ipynb", 3)


def test_loading_a_tool_gives_no_right_over_a_later_version(unchecked, in_notebook):
    in_notebook("first.ipynb")
    make().publish()
    loaded = Registry.open()["add"]
    make(body="a + 2").publish()
    in_notebook("second.ipynb")
    with pytest.raises(ToolError, match="replace=True"):
        loaded.publish()


def test_a_renamed_notebook_keeps_its_tools_but_a_colleague_s_absent_one_is_respected(unchecked, in_notebook):
    in_notebook("Untitled.ipynb")
    make().publish()
    Path("Untitled.ipynb").unlink()
    in_notebook("prices.ipynb")
    make(body="a + 2").publish()
    assert entries()["add"].notebook == "prices.ipynb"

    FILE.write_text(FILE.read_text().replace("prices.ipynb", "theirs.ipynb"))
    with pytest.raises(ToolError, match="replace=True"):
        make(body="a + 3").publish()


def test_code_is_loaded_once_and_only_for_a_call(unchecked):
    make(body="1 // a", before="open('loads', 'a').write('x')\n").publish()
    Path("loads").write_text("")
    tool = Registry.open()["add"]
    assert Toolset([tool]).export("anthropic")[0]["input_schema"] == tool.parameters
    assert Path("loads").read_text() == ""
    assert tool.invoke({"a": 1}).value == 1
    with pytest.raises(ZeroDivisionError) as failure:
        tool.call(a=0)
    assert "return 1 // a" in str(failure.traceback[-1].statement)
    assert Path("loads").read_text() == "x"
    assert pickle.loads(pickle.dumps(tool)).call(a=1) == 1


def test_a_published_tool_can_be_edited_and_published_again(unchecked):
    make(body="a + b", parameters="a: int, b: int").publish()
    tool = Registry.open()["add"].updateNonLlmKwargs([InjectedArg("b", 10)])
    tool.action = "read"
    assert (list(tool.parameters["properties"]), tool.call(a=1), status(tool).state) == (["a"], 11, "changed")
    tool.publish()
    again = Registry.open()["add"]
    assert (again.call(a=2), again.action, again.entry.version) == (12, "read", 2)


def test_methods_of_one_object_share_its_state():
    source = "class Sum:\n    total = 0\n    def add(self, n: int):\n        self.total += n\n"
    source += "    def read(self):\n        return self.total\nshared = Sum()\ndef maker(): pass\n"
    Toolset.from_object(NativePy.createFromPySrc(source, "maker").origin.namespace["shared"]).publish()
    registry = Registry.open()
    registry["add"].call(n=4)
    assert (registry["read"].call(), Registry.open()["read"].call()) == (4, 0)


def test_a_tool_with_a_runtime_is_checked_and_called_there():
    NativePy.createFromPySrc("import os\ndef pid():\n    return os.getpid()\n", "pid", "isolated").publish()
    assert asyncio.run(Registry.open()["pid"].ainvoke()).value not in (None, os.getpid())


def test_a_body_edited_by_hand_still_runs(unchecked):
    make().publish()
    FILE.write_text(FILE.read_text().replace("a + 1", "a + 5"))
    tool = Registry.open()["add"]
    assert (tool.parameters["required"], tool.call(a=1)) == (["a"], 6)


def test_a_signature_edited_by_hand_is_never_served_under_the_old_schema(unchecked):
    Toolset([make(), make("other", parameters="a: float")]).publish()
    FILE.write_text(FILE.read_text().replace("(a: int)", "(a: int, b: int = 0)"))
    registry = Registry.open()
    with pytest.raises(ToolError, match="publish --refresh"):
        registry.export("openai")
    assert "no longer matches its stored schema (in b)" in registry.invoke("add", {"a": 1}).text
    assert registry.invoke("other", {"a": 1}).value == 2

    assert [name for _, name, *_ in publishing.refresh()] == ["add"]
    assert list(Registry.open()["add"].parameters["properties"]) == ["a", "b"]


def test_deleting_an_injection_by_hand_does_not_reveal_it(unchecked):
    make(parameters="a: int = 0", hidden=[InjectedArg("a", 3)]).publish()
    FILE.write_text(FILE.read_text().replace('{ name = "a", value = "3" },', ""))
    assert '{ name = "a"' not in FILE.read_text()
    assert "no longer matches its stored schema" in Registry.open().invoke("add", {"a": 1}).text


PUBLISHER = """
import sys
from notebook_tools import NativePy
for number in range(25):
    name = f"t{sys.argv[1]}_{number}"
    NativePy.createFromPySrc(f"def {name}():\\n    return {number}\\n", name).publish()
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_eight_processes_publishing_25_tools_each_end_with_200():
    processes = [subprocess.Popen([sys.executable, "-c", PUBLISHER, str(number)]) for number in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert sorted(tool.call() for tool in Registry.open()) == sorted([*range(25)] * 8)
