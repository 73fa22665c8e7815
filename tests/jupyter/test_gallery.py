"""What the gallery lists, and what its requests do, without a kernel or a browser."""

import json

import pytest

from notebook_tools import Gallery, InjectedArg, NativePy, Registry, Tool, ToolError
from notebook_tools.jupyter import card
from notebook_tools.jupyter.display_data import details_of
from notebook_tools.jupyter.view.live import LiveRequests
from notebook_tools.jupyter.view.requests import Requests
from notebook_tools.store.drafts import drafts_path, update_drafts
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.store.installed import POINTER, packages_dir
from notebook_tools.store.registry_file import editing


def make(source, *hidden, **options):
    name = source.rpartition("def ")[2].partition("(")[0]
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(nonLlmKwargs=hidden, **options))


def test_stock_and_installed_tools_are_listed_apart_from_the_projects_own(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(tmp_path / "home"))
    package = packages_dir() / "kit" / "1"
    package.mkdir(parents=True)
    (package.parent / POINTER).write_text("1")
    (package / "tools.toml").write_text('[package]\nname = "kit"\nversion = "1.0.0"\n')
    store(package, name="echo", description="The package's.", source="def echo(): ...")
    mine = make("def echo(): ...")
    assert [row["status"] for row in Gallery().rows if row["name"] == "echo"] == ["draft", "installed", "stock"]
    assert Gallery()["echo"] is mine
    assert "echo  [installed" in card.mimebundle(Gallery()["pkg:kit/echo"])["text/plain"]
    assert "echo  [stock" in card.mimebundle(Gallery()["stock:echo"])["text/plain"]


def store(root, **fields):
    with editing(root) as file:
        file.put(Entry(**{"parameters": '{"type": "object", "properties": {}}', **fields}))


def test_listing_and_showing_run_no_code_and_trying_does(tmp_path):
    store(tmp_path, name="noisy", source="open('ran', 'w').close()\ndef noisy(): return 1", parameters=None)
    requests = LiveRequests(tmp_path)
    assert [(row["name"], row["status"]) for row in Gallery().rows[:2]] == [("noisy", "published"), ("echo", "stock")]
    assert "no stored schema" in requests.card("noisy")["warnings"][0]
    assert (
        "def noisy" in requests.source("noisy")["source"] and "%%tool noisy" in requests.cell("noisy", "edit")["code"]
    )
    assert "noisy  [published" in card.mimebundle(Registry.open()["noisy"])["text/plain"]
    assert not (tmp_path / "ran").exists()
    assert requests.invoke("noisy", "{}")["text"] == "1"


def test_a_secret_typed_into_the_registry_by_hand_is_masked(tmp_path):
    secrets = ["plum-tractor-velvet", "fig-lantern-cobalt", "sk-" + "a1B2" * 8]
    inject = (Injection("api_key", value=repr(secrets[1])),)
    store(
        tmp_path, name="f", source=f"TOKEN = {secrets[0]!r}\ndef f(api_key): ...", inject=inject, description=secrets[2]
    )
    requests = LiveRequests(tmp_path)
    shown = [Gallery().rows, requests.card("f"), requests.source("f"), requests.cell("f", "edit")]
    make("def f(): ...")
    requests.refresh()
    assert "-TOKEN = '***'" in requests.source("f")["diff"]
    assert [secret for secret in secrets if secret in str([shown, requests.source("f")])] == []


def test_a_broken_registry_is_named_and_the_drafts_still_show(tmp_path):
    make("def f(): ...")
    (tmp_path / "tools.toml").write_text("[[tools]\n")
    assert Gallery().rows[0]["name"] == "f"
    assert "tools.toml, line 1" in repr(Gallery())


def test_a_stored_draft_is_compared_with_the_registry_as_it_is_now(tmp_path):
    update_drafts(tmp_path, {"f": details_of(make("def f(): return 2"), tmp_path)})
    assert Requests(tmp_path).card("f")["status"] == "draft"
    store(tmp_path, name="f", source="def f(): return 1")
    assert Requests(tmp_path).card("f")["status"] == "changed"
    assert Requests(tmp_path).source("f")["diff"].endswith("-def f(): return 1\n+def f(): return 2")
    Requests(tmp_path).discard("f", None)
    assert Requests(tmp_path).card("f")["status"] == "published"


def test_the_cell_that_uses_a_tool_runs():
    schema = {"type": "object", "properties": {"class": {"enum": ["a"]}, "n": {"type": "integer", "minimum": 2}}}
    Tool("odd-names", "", {**schema, "required": ["class", "n"]}, lambda **arguments: arguments)
    requests = LiveRequests(Gallery().root)
    requests.refresh()
    for key, expected in (("odd-names", {"class": "a", "n": 2}), ("stock:echo", "a")):
        imports, call = requests.cell(key, "use")["code"].split("\n\n")
        exec(imports, namespace := {})
        with pytest.raises(NameError, match="FILL_IN"):
            eval(call, namespace)
        assert str(expected) in str(eval(call.replace("FILL_IN", '"a"', 1).replace("FILL_IN", "2"), namespace))
    with pytest.raises(ToolError, match="odd-names"):
        Gallery()["odd_names"]


def test_declared_agents_are_listed_with_their_faults(tmp_path):
    (tmp_path / "tools.toml").write_text(
        '[[agents]]\nid = "clerk"\nname = "Clerk"\nmission = "Files things."\n'
        '[agents.defaults]\naccess = ["echo", "pkg:pdf/count"]\n'
    )
    [agent] = Requests(tmp_path).agents()["agents"]
    assert (agent["name"], agent["tools"], agent["missing"]) == ("clerk", ["echo"], ["pkg:pdf/count"])
    with (tmp_path / "tools.toml").open("a") as file:
        file.write('autonomy = "total"\n')
    assert "autonomy" in Requests(tmp_path).agents()["problems"][0]


@pytest.mark.parametrize(
    ("source", "hidden", "obstacle"),
    [
        ("import math\nSCALE = 2\ndef f(x: int = 1): return math.sqrt(x) * SCALE", [], ""),
        ("def f(rate): ...", [InjectedArg("rate", namespace={"rate": 2})], ""),
        ("def f(): return RATE", [], "needs `RATE`"),
        ("def f(table: 'Frame'): ...", [InjectedArg("table", noDefaults=True)], "needs `Frame`"),
        ("def f(table): ...", [InjectedArg("table", list(range(5000)))], "needs `table=...`"),
        ("def f(key): ...", [InjectedArg("key", "plum-tractor", secret=True)], "needs `key=...`"),
        ("def f(db): ...", [InjectedArg("db", factory=lambda: 1)], "needs `db=...`"),
        ("print('ready')\ndef f(): ...", [], "does more than define it"),
        ("def f(): return open('rates.csv').read()", [], "needs `rates.csv`"),
    ],
)
def test_a_draft_is_offered_elsewhere_only_if_it_works_there(tmp_path, source, hidden, obstacle):
    (tmp_path / "rates.csv").touch()
    update_drafts(tmp_path, {"f": details_of(make(source, *hidden), tmp_path)})
    shown = Requests(tmp_path, "other.ipynb").card("f")
    assert (shown["usable"], shown["editable"]) == (not obstacle, not obstacle) and obstacle in shown["note"]


def test_a_draft_that_the_first_release_stored_opens(tmp_path):
    recipe = {"name": "f", "inject": [{"name": "rate", "value": "rate"}], "source": "def f(rate): ..."}
    hidden = [{"name": "rate", "shown": "2", "kind": "expression", "text": "rate"}]
    old = {"name": "f", "description": "Old.", "schema": {}, "injected": hidden, "source": recipe["source"]}
    (tmp_path / ".notebook-tools").mkdir()
    drafts_path(tmp_path).write_text(json.dumps(old | {"recipe": recipe, "notebook": "a.ipynb"}))
    shown = Requests(tmp_path).card("f")
    assert (shown["description"], shown["notebook"], shown["injected"]) == ("Old.", "a.ipynb", hidden)
