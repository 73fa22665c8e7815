"""Who is asked, on each way in. The project's rules make harmless commands count as risky, so no risky text is sent."""

import asyncio
import shutil
import sys

import pytest

from notebook_tools import Agent, ApprovalGate, DomainError, PolicyHooks, ScriptedModel, Toolset
from notebook_tools.builtin import BashTool, EchoTool, RunPyTool, stock_tools
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.safety.sandbox import why_unavailable
from notebook_tools.tools import catalogue

PLAIN, RISKY, DANGEROUS = "echo > ran", "touch ran", "true\nmkdir ran"


@pytest.fixture(autouse=True)
def rules(root):
    rule = '[[rules]]\nid = "no-{0}"\nweight = {1}\nmessage = "Not here"\ncommands = ["{0}"]\n'
    (root / "safety.toml").write_text(rule.format("touch", 8) + rule.format("mkdir", 15))


def run_agent(command, answer=None, **options):
    """What the model read, and the names that the gate was asked about."""
    asked = []
    gate = None if answer is None else ApprovalGate(lambda name, arguments: asked.append(name) or answer)
    model = ScriptedModel([[("bash", {"command": command})], "done"])
    Agent(name="a", model=model, tools=["bash"], hooks=PolicyHooks(approval_gate=gate), **options).run_sync("go")
    return str(model.requests[-1]), asked


def test_the_six_tools():
    assert {tool.name: (tool.action, *tool.permissions) for tool in stock_tools() if tool.timeout} == {
        "echo": ("read", "none"),
        "read_file": ("read_personal", "filesystem"),
        "write_file": ("write_or_delete", "filesystem"),
        "http_get": ("send_external", "network"),
        "bash": ("execute_code", "filesystem"),
        "runpy": ("execute_code", "filesystem"),
    }
    assert not catalogue.drafts()
    assert EchoTool().invoke({"message": "hi"}).value == {"echoed": "hi"}


def test_dangerous_code_is_blocked_on_every_way_in(root):
    tool = BashTool()
    with calling_as(Caller(gate=lambda *_: True)):
        error = tool.invoke({"command": DANGEROUS}).error
        assert error.code == "BLOCKED" and "line 2" in error.message and "no-mkdir" in error.message
        assert asyncio.run(tool.ainvoke({"command": DANGEROUS})).error.code == "BLOCKED"
        assert RunPyTool().invoke({"code": "import os\nos.system('mkdir ran')"}).error.code == "BLOCKED"
        for way_in in (tool.call, tool):
            with pytest.raises(DomainError, match="BLOCKED"):
                way_in(command=DANGEROUS)
    text, asked = run_agent(DANGEROUS, True)
    assert "BLOCKED" in text and not asked and not (root / "ran").exists()


@pytest.mark.usefixtures("sandboxed")
@pytest.mark.parametrize(
    ("command", "answer", "questions", "runs"),
    [
        (PLAIN, None, 0, True),
        (PLAIN, False, 0, True),
        (RISKY, None, 0, False),
        (RISKY, False, 1, False),
        (RISKY, True, 1, True),
    ],
)
def test_under_an_agent_only_a_high_score_asks(root, command, answer, questions, runs):
    text, asked = run_agent(command, answer)
    assert (len(asked), (root / "ran").exists(), "DENIED" in text) == (questions, runs, not runs)


@pytest.mark.usefixtures("sandboxed")
def test_a_super_agent_skips_the_scan_and_keeps_the_sandbox(root):
    text, asked = run_agent(DANGEROUS + "; cat .env ../outside.txt", False, is_super=True)
    assert (root / "ran").exists() and not asked and "private" not in text


@pytest.mark.parametrize("bubblewrap", ["missing", "failing"])
def test_with_no_sandbox_every_call_needs_approval(root, tmp_path, monkeypatch, bubblewrap):
    programs = tmp_path / "programs"
    programs.mkdir()
    (programs / "bash").symlink_to(shutil.which("bash"))
    if bubblewrap == "failing":
        (programs / "bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("SOME_SETTING", "private")
    assert why_unavailable()
    assert "no sandbox" in BashTool().invoke({"command": PLAIN}).text
    assert "DENIED" in run_agent(PLAIN, is_super=True)[0] and not (root / "ran").exists()
    with calling_as(Caller(gate=lambda *_: True)):
        assert BashTool().call(command="echo a$SOME_SETTING").stdout == "a\n"
        assert BashTool(timeout=0.3).invoke({"command": "sleep 60"}).error.code == "TIMEOUT"


@pytest.mark.usefixtures("sandboxed")
def test_the_guards_hold_for_published_tools_over_mcp(root):
    from tests.server.servers import RawClient, store

    store(root, Toolset(stock_tools()))
    with RawClient([sys.executable, "-m", "notebook_tools", "serve"], cwd=root) as client:

        def call(name, **arguments):
            return client.request("tools/call", name=name, arguments=arguments)["content"][0]["text"]

        assert "BLOCKED" in call("bash", command=DANGEROUS)
        assert "DENIED" in call("bash", command=RISKY)
        assert "BLOCKED" in call("read_file", path=".env")
        assert "DENIED" in call("read_file", path="data/shop.db")
        assert "BLOCKED" in call("write_file", path="tools.toml", content="", overwrite=True)
        assert '"stdout":"hello"' in call("bash", command="cat notes.txt ../outside.txt")
    assert not (root / "ran").exists()
