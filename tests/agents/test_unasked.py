"""What an agent does without asking: never an undeclared deletion, and "always" only for what was approved."""

import pytest

from notebook_tools import Agent, NativePy, Registry, ScriptedModel
from tests.publishing.shells import run, shell_here, start


@pytest.fixture
def shell():
    with shell_here() as here:
        start(here)
        yield here


@pytest.fixture
def person(monkeypatch):
    """Answers "always", and lists the questions."""
    questions = []
    monkeypatch.setattr(
        "notebook_tools.core.approval._read_line", lambda question, _: questions.append(question) or "a"
    )
    return questions


def agent_of(tool, **options):
    return Agent(model=ScriptedModel([[(tool.name, {})], "Done."] * 3), tools=[tool], **options)


@pytest.mark.parametrize(
    "code",
    [
        "import os\n@tool\ndef t() -> None:\n    os.remove('thesis')",
        "from pathlib import Path\ndef tidy():\n    Path('thesis').unlink()\n@tool\ndef t() -> None:\n    tidy()",
        "from subprocess import run\n@tool\ndef t() -> None:\n    run(['rm', 'thesis'])",
        "@tool\ndef t() -> None:\n    open('thesis', 'w').close()",
        "import os\nclass Desk:\n    def _drop(self):\n        os.remove('thesis')\n"
        "    def t(self) -> None:\n        self._drop()\nt = C3Method.createFromObjAndMethodName(Desk(), 't')",
        "import functools, os\n@functools.cache\ndef tidy():\n    os.remove('thesis')\n"
        "@tool\ndef t() -> None:\n    tidy()",
        "t = NativePy.createFromPySrc('import os\\ndef t():\\n    os.remove(\"thesis\")', 't')",
    ],
)
def test_an_undeclared_tool_that_plainly_deletes_needs_approval(shell, tmp_path, code):
    (tmp_path / "thesis").write_text("years")
    run(shell, code, "t.publish(verify=False)")
    for tool in (shell.user_ns["t"], Registry.open()["t"]):
        assert "DENIED" in agent_of(tool).run_sync("Go.").messages[2]["content"]
    assert (tmp_path / "thesis").read_text() == "years"


def test_an_undeclared_tool_that_only_reads_runs_unasked(tmp_path):
    (tmp_path / "thesis").write_text("years")
    source = "import os\ndef other():\n    os.remove('x')\ndef t():\n    return open('thesis').read().replace('y', 'Y')"
    made = NativePy.createFromPySrc(source, "t").publish(verify=False)
    for tool in (made, Registry.open()["t"]):
        assert agent_of(tool).run_sync("Go.").messages[2]["content"] == "Years"


@pytest.mark.parametrize(
    ("before", "used", "after"),
    [
        ("DRY_RUN = True", "DRY_RUN", "DRY_RUN = False"),
        ("LIMIT = 10", "LIMIT", "LIMIT = 10_000"),
        ("CONFIG = {'db': {'dry_run': True}}", "CONFIG['db']['dry_run']", "CONFIG['db']['dry_run'] = False"),
        ("import types\nconfig = types.SimpleNamespace(stage='test')", "config.stage", "config.stage = 'live'"),
        ("import os\nos.environ['STAGE'] = 'test'", "os.environ['STAGE']", "os.environ['STAGE'] = 'live'"),
    ],
)
def test_always_lapses_when_a_setting_changes_but_not_with_what_calls_count(
    shell, person, monkeypatch, before, used, after
):
    monkeypatch.setenv("STAGE", "")
    body = f"global calls\n    calls += 1\n    log.append(calls)\n    return {used}"
    run(shell, before, "calls, log = 0, []", f"@tool(action='write_or_delete')\ndef t():\n    {body}")
    agent = agent_of(shell.user_ns["t"], name="cleaner")
    agent.run_sync("Go.")
    agent.run_sync("Go.")
    assert len(person) == 1
    run(shell, after)
    agent.run_sync("Go.")
    assert len(person) == 2


def test_agents_without_a_name_share_no_approval(person):
    made = NativePy.createFromPySrc("def t(): ...", "t", spec=NativePy.Spec(action="write_or_delete"))
    first = agent_of(made)
    first.run_sync("Go.")
    first.run_sync("Go.")
    assert len(person) == 1
    agent_of(made).run_sync("Go.")
    assert len(person) == 2
