"""What an editor and a type checker can tell a user about the package."""

import inspect
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import notebook_tools
from notebook_tools import delegates
from notebook_tools.core.definition import Options, Spec
from notebook_tools.tools.toolset import McpOptions, ServeOptions

ROOT = Path(__file__).parents[1]
PROGRAM = """
from notebook_tools import Agent, Evaluator, InjectedArg, Registry, ScriptedModel, Tool, Toolset, tool

@tool(action="read", timeout=5, nonLlmKwargs=[InjectedArg("key", env="KEY")])
def rent(district: str, key: str) -> float:
    return 1.0

class Echo(Tool):
    name = "echo"
    timeout = 2
    examples = [{"text": "a"}]

text: str = rent.invoke({"district": "Hills"}).text
answer: str = Agent("a", ScriptedModel(["Hi"]), [rent]).run_sync("Hello").output
score: float = Evaluator(tool=rent.publish(), inputs=["Hills"]).run().score
names: list[str] = [each.name for each in Toolset([Registry.open(), Echo()])]

rent.timeout = "soon"  # wrong
tool(timeuot=5)  # wrong
Tool("t", executor=len, timeuot=5)  # wrong
Toolset().serve(port="any")  # wrong
Toolset.from_mcp("server", prefx="a")  # wrong
length: int = rent.description  # wrong
rent.invoke().txet  # wrong
Agent().chat().ask(5)  # wrong
"""


@pytest.mark.long
def test_a_type_checker_finds_the_mistakes_in_a_users_program_and_nothing_else(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", said))) == wrong, said


@pytest.mark.parametrize("name", [*notebook_tools.__all__, "Gallery"])
def test_each_public_name_is_documented(name):
    thing = getattr(notebook_tools, name)
    members = vars(thing).items() if isinstance(thing, type) else ()
    public = [
        (key, each) for key, each in members if key[0] != "_" and isinstance(each, property) | inspect.isfunction(each)
    ]
    assert thing.__doc__ and [key for key, each in public if not each.__doc__] == []
    assert f"::: notebook_tools.{name}\n" in (ROOT / "docs/api.md").read_text()


def test_the_keywords_of_the_decorator_are_the_options():
    assert {*Options.__annotations__, "description"} == {field.name for field in fields(Spec)}


@pytest.mark.parametrize(("options", "function"), [(McpOptions, "from_mcp"), (ServeOptions, "serve")])
def test_the_keywords_that_an_editor_offers_are_those_that_are_taken(options, function):
    assert list(options.__annotations__) == list(inspect.signature(getattr(delegates, function)).parameters)[1:]


def test_each_delegate_exists():
    assert all(callable(getattr(delegates, name)) for name in delegates.__all__)
