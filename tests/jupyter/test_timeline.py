"""Runs in a real kernel: the live timeline, the question to the person, and the progress bar."""

import pytest
from jupyter_client.manager import start_new_kernel

from notebook_tools import Agent, ScriptedModel, tool
from notebook_tools.jupyter.timeline import timeline_html

SETUP = """
import os, sqlite3
from notebook_tools import Agent, Evaluator, InjectedArg, ScriptedModel, tool
from notebook_tools.core.approval import require_approval

@tool(action="write_or_delete", nonLlmKwargs=[InjectedArg("db", sqlite3.connect(":memory:"))])
def save(db):
    return db.execute("select 'saved'").fetchone()[0]

@tool(timeout=120)
def pay():
    require_approval("pay", {"amount": 900}, "It is a large sum.")
    return "paid"

def agent(name):
    return Agent("clerk", ScriptedModel([[(name, {})], lambda request: request["messages"][-1]["content"]]), [name])
"""


class Notebook:
    """Runs cells as a front end with a person does. `frames` has each state of each display."""

    def __init__(self, client):
        self._client = client

    def run(self, source, answer=None):
        self.frames, self.questions, self.outputs = [], [], {}

        def ask(message):
            self.questions.append(message["content"]["prompt"])
            self._client.input(answer)

        reply = self._client.execute_interactive(
            source, allow_stdin=answer is not None, stdin_hook=ask, output_hook=self._take, timeout=120
        )
        assert reply["content"]["status"] == "ok", reply["content"]

    def _take(self, message):
        content = message["content"]
        if "data" in content:
            self.frames.append(content["data"].get("text/html", content["data"]["text/plain"]))
            self.outputs[content.get("transient", {}).get("display_id", "result")] = self.frames[-1]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    manager, client = start_new_kernel(cwd=tmp_path_factory.mktemp("project"), startup_timeout=120)
    try:
        (made := Notebook(client)).run(SETUP)
        yield made
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("call", ["await agent('save').run('go')", "agent('save').run_sync('go')"])
def test_the_timeline_grows_while_the_person_is_asked_and_is_shown_once(notebook, call):
    notebook.run(call, answer="y")
    assert "thinking" in notebook.frames[0] and any("save()" in f and "approved" not in f for f in notebook.frames)
    [shown] = filter(None, notebook.outputs.values())
    assert all(text in shown for text in (">done<", "by you", "saved"))
    assert len(notebook.questions) == 1 and "wants to call save" in notebook.questions[0]


def test_a_notebook_that_takes_no_input_denies(notebook):
    notebook.run("run = agent('save').run_sync('go')")
    [shown] = notebook.outputs.values()
    assert "nobody to ask" in shown and "saved" not in shown


def test_a_tool_on_its_timeout_thread_can_ask_the_person(notebook):
    notebook.run("assert agent('pay').run_sync('go', live=False).output == 'paid'", answer="y")
    assert "amount: 900" in notebook.questions[0] and notebook.frames == []


def test_a_loop_of_runs_does_not_flood_the_cell(notebook):
    notebook.run("for n in range(30): Agent('a', ScriptedModel([f'answer {n}'])).run_sync('go')")
    assert len(notebook.outputs) == 10 and "answer 29" in notebook.frames[-1] and "20 more of" in notebook.frames[-1]


def test_an_evaluation_draws_a_bar_and_then_its_table_and_asks_nobody(notebook):
    notebook.run("from notebook_tools.agents.evaluation import progress; progress.PATIENCE = 0")
    model = "ScriptedModel([[('save', {})], lambda _: __import__('time').sleep(0.1) or '.'] * 2)"
    notebook.run(f"Evaluator('e', Agent('a', {model}, [save]), ['go'] * 2, ['save'] * 2).run()", answer="y")
    [shown] = filter(None, notebook.outputs.values())
    assert any("<progress" in frame for frame in notebook.frames) and "2 of 2 passed" in shown
    assert notebook.questions == []


def test_all_that_a_trace_holds_is_escaped():
    bad = "<img src=x onerror=alert(1)>"
    model = ScriptedModel([[("same", {"text": bad * 50}), (bad, {bad: bad}), ("same", bad)], bad])
    html = timeline_html(Agent(bad, model, [tool("same")(lambda text: text)]).run_sync(bad).trace)
    assert "<img" not in html and html.count("&lt;img") > 50
