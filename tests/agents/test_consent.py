"""Asking the person at a real terminal, and what "always" covers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from notebook_tools import Agent, ApprovalGate, InjectedArg, NativePy, PolicyHooks, Registry, ScriptedModel, tool
from notebook_tools.agents.consent import fingerprint
from notebook_tools.cli import main
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.store.consents import consents
from notebook_tools.store.project import user_dir

SOURCE = "def helper(): return 'saved'\ndef save(text: str = ''): return helper()"


class Terminal:
    """A pseudo-terminal that stands where the process's own would."""

    def __init__(self, monkeypatch):
        self._outer, inner = os.openpty()
        os.set_blocking(self._outer, False)
        self._streams = {"stdin": os.fdopen(inner), "stderr": os.fdopen(os.dup(inner), "w")}
        self._monkeypatch = monkeypatch

    def run(self, agent, typed=""):
        """The approvals of a run, and what the person saw."""
        os.write(self._outer, typed.encode())
        with self._monkeypatch.context() as patch:
            for name, stream in self._streams.items():
                patch.setattr(sys, name, stream)
            trace = agent.run_sync("go").trace
            print("<end>", file=sys.stderr, flush=True)
        os.set_blocking(self._outer, True)
        screen = b""
        while b"<end>" not in screen:
            screen += os.read(self._outer, 4096)
        return [(e["approved"], e["by"]) for e in trace if e["event"] == "approval"], screen.decode()

    def close(self):
        for stream in self._streams.values():
            stream.close()
        os.close(self._outer)


@pytest.fixture
def terminal(monkeypatch):
    if not hasattr(os, "openpty"):
        pytest.skip("needs a pseudo-terminal")
    yield (made := Terminal(monkeypatch))
    made.close()


def saver(source=SOURCE, name="clerk", action="write_or_delete", calls=1, **options):
    save = NativePy.createFromPySrc(source, "save", spec=NativePy.Spec(action=action))
    return Agent(name, ScriptedModel([[("save", {})] * calls, "done"]), [save], **options)


def unattended(agent):
    return [(e["approved"], e["by"]) for e in agent.run_sync("go").trace if e["event"] == "approval"]


def test_once_is_once_and_anything_unclear_refuses(terminal):
    approvals, screen = terminal.run(saver(calls=5), "y\nn\n\nyep?\n\x04")
    assert approvals == [(True, "person"), *[(False, "person")] * 3, (False, "nobody")]
    assert "The agent 'clerk' wants to call save. It writes or deletes." in screen and consents() == []


def test_always_holds_for_that_project_agent_and_code(terminal, tmp_path):
    assert terminal.run(saver(calls=2), "a\n")[0] == [(True, "person"), (True, "consent")]
    assert unattended(saver()) == [(True, "consent")]
    changed = SOURCE.replace("saved", "wiped")
    for other in (saver(name="other"), saver(root=tmp_path / "clone"), saver(changed), saver(action="send_external")):
        assert unattended(other) == [(False, "nobody")]
    assert not any("consent" in path.name for path in tmp_path.rglob("*"))


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a fingerprint holds the bytecode of one Python")
def test_a_consent_of_the_first_release_still_holds():
    """The digests are those that 0.1.0 gives."""
    tangled = (
        "import os\nP='x'\nclass A:\n    def m(self): return P\ndef mk():\n    z='q'\n    return lambda: z\n"
        "g=mk()\nT={'a':g}\ndef save(): return [A().m() for _ in T], g(), os.sep"
    )
    assert [fingerprint(NativePy.createFromPySrc(source, "save")) for source in (SOURCE, tangled)] == [
        "1041840fe36a30463e28719f4e7e4f1a2a24e1dd4a8b63fc93beb013f982b2ee",
        "97a17b91caf62550f6439e5dd37fd0f3538b30b9c24790e1ca5f08573f9b5881",
    ]


def test_a_gate_is_not_bypassed_by_always(terminal):
    terminal.run(saver(), "always\n")
    assert unattended(saver(hooks=PolicyHooks(approval_gate=ApprovalGate(lambda *_: False)))) == [(False, "gate")]


def test_always_is_never_offered_for_code(terminal):
    approvals, screen = terminal.run(saver(action="execute_code"), "a\n")
    assert (approvals, consents()) == ([(False, "person")], []) and "always" not in screen


def test_under_a_server_the_person_is_not_asked(terminal):
    with calling_as(Caller("mcp", attended=False)):
        approvals, screen = terminal.run(saver(), "y\n")
    assert approvals == [(False, "nobody")] and "Allow" not in screen


def test_the_question_shows_all_that_will_run_and_no_secret(terminal):
    @tool(action="send_external", redact_fields=["pin"], nonLlmKwargs=[InjectedArg("token", "plum-orchard-71")])
    def send(body: str, card: dict, token: str):
        pass

    arguments = {"body": "plum-orchard-71\n\x1b[2Kand \u202emore", "card": {"PIN": "4938"}}
    _, screen = terminal.run(Agent("a", ScriptedModel([[("send", arguments)], "."]), [send]), "n\n")
    assert r"| \x1b[2Kand \u202emore" in screen and '{"PIN": "***"}' in screen
    assert not any(text in screen for text in ("orchard", "4938", "token", "\x1b"))


def test_a_damaged_store_approves_nothing_and_is_not_overwritten(terminal, capsys):
    (file := user_dir() / "consents.json").write_text("{broken")
    assert terminal.run(saver(calls=2), "a\nn\n")[0] == [(True, "person"), (False, "person")]
    assert main(["consent"]) == 1 and "Delete it" in capsys.readouterr().err and file.read_text() == "{broken"


def test_the_command_lists_and_revokes(terminal, tmp_path, capsys):
    for agent in (saver(), saver(name="other"), saver(root=tmp_path / "elsewhere")):
        terminal.run(agent, "a\n")

    def listed(*arguments):
        assert main(["consent", *arguments, "--json"]) == 0
        return [item["agent"] for item in json.loads(capsys.readouterr().out)]

    assert (listed(), len(listed("--everywhere"))) == (["clerk", "other"], 3)
    assert main(["consent", "revoke"]) == main(["consent", "revoke", "clerk", "sav"]) == 1
    assert (listed("revoke", "clerk", "save"), listed()) == (["clerk"], ["other"])
    assert unattended(saver()) == [(False, "nobody")]
    assert (listed("revoke", "--all"), listed("--everywhere")) == (["other"], ["clerk"])


MODULE = """
import functools
from notebook_tools import InjectedArg, tool
import neighbour

FOLDER, log = "/outbox", []

class Mailer:
    @staticmethod
    def deliver(text):
        return text in {"a", "b", "c"}

@functools.cache
def cached():
    return 100

def connect():
    return "first"

@tool(action="send_external", nonLlmKwargs=[InjectedArg("link", factory=connect), InjectedArg("root", "/safe")])
def send(text: str, link, root):
    log.append(text)
    return [Mailer.deliver(text), cached(), FOLDER, neighbour.sign(), (lambda: 200)()]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(module=MODULE, neighbour="def sign(): return 300"):
        monkeypatch.setitem(sys.modules, "neighbour", type(sys)("neighbour"))
        exec(neighbour, vars(sys.modules["neighbour"]))
        exec(module, namespace := {"__name__": "__main__"})
        return namespace["send"]

    return load


@pytest.mark.parametrize("part", ["/outbox", '"a"', "100", "first", "/safe", "200", "300"])
def test_the_fingerprint_follows_all_the_code_that_a_tool_uses(load, part):
    edited = part.replace("0", "1").replace("a", "e").replace("t", "x")
    changed = fingerprint(load(MODULE.replace(part, edited), "def sign(): return 300".replace(part, edited)))
    assert changed != fingerprint(load())


def test_the_fingerprint_outlasts_calls_moved_lines_and_the_process(load):
    send = load()
    first = fingerprint(send)
    send.call(text="a")
    assert fingerprint(send) == fingerprint(load("\n\n# moved\n" + MODULE)) == first
    Path("neighbour.py").write_text("def sign(): return 300")
    script = MODULE + "from notebook_tools.agents.consent import fingerprint\nprint(fingerprint(send))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == first


def test_a_module_that_the_tool_imports_as_it_runs_counts_before_and_after(tmp_path, monkeypatch):
    (module := tmp_path / "late_helper.py").write_text("WORD = 'kept'")
    monkeypatch.syspath_prepend(tmp_path)
    late = NativePy.createFromPySrc("def late():\n    import json, late_helper\n    return late_helper.WORD", "late")
    first = fingerprint(late)
    assert late.call() == "kept" and fingerprint(late) == first
    module.write_text("WORD = 'wiped'")
    assert fingerprint(late) != first


def test_always_follows_a_published_tool_that_runs_in_a_worker(terminal, monkeypatch, stored):
    monkeypatch.setenv("SAVE_TOKEN", "plum-orchard-71")
    spec = NativePy.Spec(action="write_or_delete", nonLlmKwargs=[InjectedArg("text", env="SAVE_TOKEN")])

    def published(source):
        NativePy.createFromPySrc(source, "save", "isolated", spec).publish()
        return Agent("clerk", ScriptedModel([[("save", {})], "plum-orchard-71"] * 2), Registry.open())

    agent = published(SOURCE)
    assert terminal.run(agent, "a\n")[0] == [(True, "person")] and unattended(agent) == [(True, "consent")]
    assert agent.last_run.messages[2]["content"] == "saved" and "orchard" not in stored()
    assert unattended(published(SOURCE.replace("saved", "wiped"))) == [(False, "nobody")]
