"""Names, and plugins."""

import os
import sys
from importlib import import_module
from types import ModuleType

import pytest

from notebook_tools import NativePy, ToolError
from notebook_tools.agents.resolve import resolve
from notebook_tools.tools import catalogue

PLUGIN = """
from pydantic import BaseModel
from notebook_tools import Tool, Toolset, tool as decorate
from .words import GREETING

def shout(input: str) -> str:
    return input.upper()

tool = Tool(name="first", description="d", input_schema={"input": {"type": "string"}}, executor=shout)
tool = Tool(name="second", description="d", executor=shout)

@decorate
def greet() -> str:
    return GREETING

class Nothing(BaseModel):
    pass

class Ping(Tool):
    name = "ping"
    def run(self, input: Nothing):
        return "pong"
"""


def plugin(root, name, source, **others):
    folder = root / "plugins" / name
    folder.mkdir(parents=True, exist_ok=True)
    for stem, text in {"tools": source, **others}.items():
        (folder / f"{stem}.py").write_text(text)
    return folder


def returning(name, value):
    return f"from notebook_tools import tool\n@tool\ndef {name}(): return {value!r}\n"


def test_a_plugin_gives_tools_of_every_style_and_no_drafts(tmp_path):
    plugin(tmp_path, "my-plugin", PLUGIN, words="GREETING = 'hello'")
    first, second, greet, ping = resolve(["first", "second", "greet", "ping"], tmp_path)
    assert [first.call(input="a"), second.call(input="b"), greet.call(), ping.call()] == ["A", "B", "hello", "pong"]
    assert catalogue.drafts() == {} and resolve(["greet"], tmp_path) == [greet]


def uses_helpers(root, name, imports="helpers"):
    source = f"import {imports}\nfrom notebook_tools import tool\n@tool\ndef {name}(): return helpers.WHOSE"
    return plugin(root, name, source, helpers=f"WHOSE = {name!r}")


@pytest.mark.parametrize("rival", ["none", "imported", "in the project", "on the path"])
def test_two_plugins_each_import_their_own_helpers(tmp_path, monkeypatch, rival):
    monkeypatch.delitem(sys.modules, "helpers", raising=False)
    if rival == "imported":
        monkeypatch.setitem(sys.modules, "helpers", ModuleType("helpers"))
    elif rival != "none":
        (folder := tmp_path / ("other" if rival == "on the path" else "")).mkdir(exist_ok=True)
        (folder / "helpers.py").write_text("WHOSE = 'not a plugin'")
        monkeypatch.syspath_prepend(folder)
    before = sys.modules.get("helpers")
    uses_helpers(tmp_path, "a"), uses_helpers(tmp_path, "b")
    assert [found.call() for found in resolve(["a", "b"], tmp_path)] == ["a", "b"]
    assert sys.modules.get("helpers") is before


def test_two_plugins_each_import_their_own_package(tmp_path):
    for name in "ab":
        source = f"from parts.names import WHOSE\nfrom notebook_tools import tool\n@tool\ndef {name}(): return WHOSE"
        (package := plugin(tmp_path, name, source) / "parts").mkdir()
        (package / "__init__.py").touch()
        (package / "names.py").write_text(f"WHOSE = {name!r}")
    assert [found.call() for found in resolve(["a", "b"], tmp_path)] == ["a", "b"]


def test_a_plugins_helpers_do_not_stay_in_the_projects_modules(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "helpers", raising=False)
    (tmp_path / "helpers.py").write_text("WHOSE = 'project'")
    (tmp_path / "pricing.py").write_text("from helpers import WHOSE")
    uses_helpers(tmp_path, "a", imports="helpers, pricing")
    assert resolve(["a"], tmp_path)[0].call() == "a"
    assert import_module("pricing").WHOSE == "project"
    del sys.modules["pricing"], sys.modules["helpers"]


def test_a_plugins_file_does_not_hide_a_library(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    source = "import colorsys, psutil\n" + returning("answer", 1)
    plugin(tmp_path, "p", source, colorsys="raise SystemExit", psutil="raise SystemExit")
    assert resolve(["answer"], tmp_path)[0].call() == 1


def test_an_edited_plugin_is_loaded_again_even_within_the_second(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    file = plugin(tmp_path, "p", returning("answer", 1)) / "tools.py"
    os.utime(file, (1_800_000_000.1, 1_800_000_000.1))
    assert resolve(["answer"], tmp_path)[0].call() == 1
    file.write_text(returning("answer", 2))
    os.utime(file, (1_800_000_000.6, 1_800_000_000.6))
    assert resolve(["answer"], tmp_path)[0].call() == 2


def test_a_broken_plugin_spoils_no_other_and_is_named_when_a_tool_is_missing(tmp_path):
    plugin(tmp_path, "bad", "import not_installed")
    plugin(tmp_path, "good", returning("answer", 1))
    assert resolve(["answer"], tmp_path)[0].call() == 1
    with pytest.raises(ToolError, match=r"(?s)Did you mean 'answer'.*plugins/bad/tools.py.*not_installed"):
        resolve(["answers"], tmp_path)


def test_a_name_in_two_plugins_is_an_error(tmp_path):
    for name in "ab":
        plugin(tmp_path, name, returning("answer", name))
    with pytest.raises(ToolError, match=r"plugins/a/tools\.py and plugins/b/tools\.py"):
        resolve(["answer"], tmp_path)


def test_drafts_come_first_then_the_registry_then_stock_tools_and_no_plugin_runs_for_those(tmp_path):
    plugin(tmp_path, "p", "open('ran', 'w').close()\n" + returning("echo", "plugin"))
    assert type(resolve(["echo"], tmp_path)[0]).__name__ == "EchoTool"
    NativePy.createFromPySrc("def echo(): return 'published'", "echo").publish()
    NativePy.createFromPySrc("def echo(): return 'draft'", "echo")
    assert resolve(["echo"], tmp_path)[0].call() == "draft"
    catalogue.discard("echo")
    [published] = resolve(["echo"], tmp_path)
    assert published.call() == "published" and resolve(["echo"], tmp_path)[0] is published
    assert not (tmp_path / "ran").exists()


def test_an_installed_distribution_gives_tools_by_its_entry_points(tmp_path, monkeypatch):
    site = tmp_path / "site"
    (record := site / "weather_tools-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: weather-tools\nVersion: 1.0\n")
    points = "module = weather_a\nmaker = weather_b:make\none = weather_b:wind\nbroken = weather_gone\n"
    (record / "entry_points.txt").write_text(f"[notebook_tools]\n{points}")
    (site / "weather_a.py").write_text(returning("rain", 1))
    (site / "weather_b.py").write_text(returning("wind", 2) + returning("snow", 3) + "def make(): return [snow]")
    monkeypatch.syspath_prepend(site)
    assert [found.call() for found in resolve(["rain", "wind", "snow"], tmp_path)] == [1, 2, 3]
    with pytest.raises(ToolError, match="weather_gone"):
        resolve(["hail"], tmp_path)
