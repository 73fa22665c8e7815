"""Interrupting an agent in a real kernel."""

import threading
import time

import pytest

from tests.kernels import kernel_in, shown
from tests.model_server import model_server
from tests.server.servers import eventually

SET_UP = """
import asyncio, builtins, functools, pathlib, time
from notebook_tools import *
done = []

def begin():
    pathlib.Path("begun").touch()

@tool(action="read")
def slow():
    begin(); time.sleep(60); done.append("slow")

@tool(action="read")
async def waits():
    begin(); await asyncio.sleep(60); done.append("waits")

@tool(action="read", timeout=60)
def apart():
    begin(); time.sleep(60)

@tool(action="write_or_delete")
def save(seconds: float = 0):
    begin(); time.sleep(seconds); done.append("save")

def agent_for(*calls, **options):
    options.setdefault("hooks", PolicyHooks(approval_gate=ApprovalGate(lambda *_: True)))
    return Agent("a", ScriptedModel([list(calls), [("save", {})], "Done."]), [slow, waits, apart, save], **options)
"""
NOTE_QUESTIONS = "builtins.input = functools.wraps(input)(lambda prompt, ask=input: begin() or ask(prompt))"
RUNS = ["await agent.run('go')", "agent.run_sync('go')"]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with kernel_in(folder) as kernel:
        kernel.run(SET_UP)
        kernel.begun = folder / "begun"
        yield kernel


def interrupted(kernel, source, times=1):
    """What the cell showed, and the seconds from the last interrupt to its end."""
    pressed = []

    def press():
        eventually(kernel.begun.exists)
        for _ in range(times):
            time.sleep(0.2)
            kernel.interrupt()
            pressed.append(time.monotonic())

    kernel.run("done.clear(); pathlib.Path('begun').unlink(missing_ok=True)")
    (person := threading.Thread(target=press)).start()
    cell = kernel.attempt(source)
    ended = time.monotonic()
    person.join()
    (error,) = (output for output in cell.outputs if output.output_type == "error")
    assert len(error.traceback) == 1 and "The run was interrupted." in error.traceback[0], shown(cell)
    assert kernel.run("agent.last_run.outcome") == "'interrupted'"
    return shown(cell), ended - pressed[-1]


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("tools", [["slow"], ["waits"], ["waits", "apart"]])
def test_in_a_tool(kernel, run, tools):
    calls = [(name, {}) for name in [*tools, "save"]]
    said, seconds = interrupted(kernel, f"agent = agent_for(*{calls})\n{run}")
    assert kernel.run("done") == "[]" and seconds < 10
    assert ("Still running: apart." in said) == ("apart" in tools)


@pytest.mark.parametrize("run", RUNS)
def test_a_write_finishes_unless_it_is_interrupted_twice(kernel, run):
    said, _ = interrupted(kernel, f"agent = agent_for(('save', dict(seconds=1)))\n{run}")
    assert "Letting save finish" in said and kernel.run("done") == "['save']"
    _, seconds = interrupted(kernel, f"agent = agent_for(('save', dict(seconds=60)))\n{run}", times=2)
    assert kernel.run("done") == "[]" and seconds < 10


@pytest.mark.parametrize("run", RUNS)
def test_at_a_question(kernel, run):
    client = kernel.client.kc
    client.allow_stdin = True
    try:
        source = f"agent = agent_for(('save', {{}}), hooks=None)\n{NOTE_QUESTIONS}\n{run}"
        _, seconds = interrupted(kernel, source)
    finally:
        client.allow_stdin = False
    assert kernel.run("done") == "[]" and seconds < 10


@pytest.mark.parametrize("run", RUNS)
def test_on_a_model_that_hangs(kernel, run):
    released = threading.Event()

    def hang(_):
        kernel.begun.touch()
        released.wait(60)
        return {}

    with model_server(hang) as server:
        kernel.run(f"import os; os.environ['OLLAMA_BASE_URL'] = {server.url!r}")
        _, seconds = interrupted(kernel, f"agent = Agent('a', 'ollama:m')\n{run}")
        released.set()
    assert seconds < 10 and len(server.requests) == 1


def test_the_kernel_is_as_before_afterwards(kernel):
    interrupted(kernel, "agent = agent_for(('waits', {}))\nawait agent.run('go')")
    assert kernel.run("(await agent.run(messages=agent.last_run, live=False)).output, done") == "('Done.', ['save'])"
