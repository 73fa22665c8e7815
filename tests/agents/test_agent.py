"""The loop, under a scripted model."""

import asyncio
import json
import pickle
import sqlite3
import threading

import pytest

from notebook_tools import (
    Agent,
    ApprovalGate,
    Ctx,
    DomainError,
    InjectedArg,
    NativePy,
    PolicyHooks,
    ScriptedModel,
    ToolError,
    ToolFilter,
    Toolset,
    tool,
)
from notebook_tools.agents import AgentError
from notebook_tools.agents.live import live_agents

ALLOW = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: True))


@pytest.fixture
def subtract():
    @tool(nonLlmKwargs=[InjectedArg("amount", 10)])
    def subtract(a: int, amount: int) -> int:
        """Subtract."""
        return a - amount

    return subtract


def calling(*calls):
    return ScriptedModel([list(calls), "done"])


def results(run):
    return [message["content"] for message in run.messages if message["role"] == "tool"]


def test_the_model_sees_the_filtered_schema_and_reads_the_result(run, subtract):
    model = calling(("subtract", {"a": 5}))
    done = run(Agent("sums", model, [subtract], mission="Be exact."), "5 less?")
    assert (done.output, done.calls) == ("done", [("subtract", {"a": 5})])
    first, second = json.loads(json.dumps(model.requests))
    assert first == {
        "mission": "Be exact.",
        "messages": [{"role": "user", "content": "5 less?"}],
        "tools": [{"name": "subtract", "description": "Subtract.", "parameters": subtract.parameters}],
    }
    assert second["messages"][-1] == {"role": "tool", "id": "call_1", "name": "subtract", "content": "-5"}
    assert [event["event"] for event in done.trace] == [
        *("run_start", "model_turn", "tool_call", "tool_result", "model_turn", "run_end")
    ]


def test_an_override_holds_for_its_agent_alone(run, subtract):
    own = Agent("own", calling(("subtract", {"a": 5})), [subtract], nonLlmToolKwargs={"subtract": {"amount": 1}})
    other = Agent("other", calling(("subtract", {"a": 5})), [subtract])
    assert (results(run(own, "go")), results(run(other, "go")), subtract.call(a=5)) == (["4"], ["-5"], -5)


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ({"subtrac": {"amount": 1}}, "Did you mean 'subtract'"),
        ({"subtract": {"amout": 1}}, "Did you mean 'amount'"),
        ({"subtract": {"a": 1}}, "Hide it first"),
        ({"amount": 1}, "for each tool"),
    ],
)
def test_an_override_that_would_do_nothing_is_an_error(subtract, overrides, advice):
    with pytest.raises(ToolError, match=advice):
        Agent(tools=[subtract], nonLlmToolKwargs=overrides)


def test_failures_go_back_to_the_model_and_nothing_is_retried(run, subtract):
    attempts = []

    @tool
    def flaky(kind: str):
        attempts.append(kind)
        raise DomainError("NOT_FOUND", "No such thing.") if kind == "domain" else ConnectionError("down")

    calls = [("flaky", {"kind": "domain"}), ("flaky", '{"kind": "net"}'), ("flaky", '{"kind": "cu'), ("nope", {})]
    done = run(Agent(model=calling(*calls, ("subtract", {"a": 1, "amount": 0})), tools=[flaky, subtract]), "go")
    codes = [message["error"] for message in done.messages if message["role"] == "tool"]
    assert codes == ["NOT_FOUND", "EXECUTION_FAILED", "INVALID_ARGUMENTS", "UNKNOWN_TOOL", "INVALID_ARGUMENTS"]
    assert (attempts, done.output) == (["domain", "net"], "done")


def test_advice_for_the_author_is_in_the_trace_and_not_in_a_request():
    @tool(nonLlmKwargs=[InjectedArg("warehouse", noDefaults=True)])
    def count(warehouse):
        return 0

    model = calling(("count", {}))
    done = Agent(model=model, tools=[count]).run_sync("go")
    assert "warehouse" in done.trace[3]["note"] and "warehouse" not in json.dumps(model.requests)


def test_async_tools_and_those_with_a_timeout_overlap_and_answer_in_order(run):
    meeting = threading.Barrier(3, timeout=20)

    @tool
    async def remote(label: str) -> str:
        await asyncio.to_thread(meeting.wait)
        return label

    @tool(timeout=30)
    def slow(label: str) -> str:
        meeting.wait()
        return label

    @tool(nonLlmKwargs=[InjectedArg("database", sqlite3.connect(":memory:"))])
    def query(database) -> int:
        return database.execute("select 7").fetchone()[0]

    model = calling(("remote", {"label": "a"}), ("query", {}), ("slow", {"label": "b"}), ("remote", {"label": "c"}))
    assert results(run(Agent(model=model, tools=[remote, slow, query]), "go")) == ["a", "7", "b", "c"]


def test_a_write_keeps_its_place_among_parallel_calls(run):
    state = ["old"]

    @tool(action="read")
    async def read() -> str:
        await asyncio.sleep(0)
        return state[0]

    @tool(action="write_or_delete")
    async def write() -> None:
        await asyncio.sleep(0.01)
        state[0] = "new"

    agent = Agent(model=calling(("read", {}), ("write", {}), ("read", {})), tools=[read, write], hooks=ALLOW)
    assert results(run(agent, "go")) == ["old", "null", "new"]


def test_the_step_limit_ends_a_run_that_can_be_taken_up_again(run, subtract):
    model = ScriptedModel([*[[("subtract", {"a": 1})]] * 3, "done"])
    agent = Agent(model=model, tools=[subtract], max_steps=2)
    with pytest.raises(AgentError, match="step limit of 2") as caught:
        run(agent, "go")
    assert (len(model.requests), caught.value.run.outcome) == (2, "step_limit")
    assert pickle.loads(pickle.dumps(caught.value)).run.messages == agent.last_run.messages
    assert results(run(agent, messages=agent.last_run)) == ["-9"] * 3


def test_a_failing_model_keeps_the_transcript(run, subtract, stored):
    agent = Agent(model=ScriptedModel([[("subtract", {"a": 1})], TimeoutError("overloaded")]), tools=[subtract])
    with pytest.raises(AgentError, match="TimeoutError: overloaded") as caught:
        run(agent, "go")
    assert results(caught.value.run) == ["-9"]
    assert json.loads(stored().splitlines()[-1])["outcome"] == "model_failed"


def test_a_conversation_continues_only_when_asked_to(run):
    model = ScriptedModel(["one", "two", "three"])
    agent = Agent(model=model)
    first = run(agent, "a")
    run(agent, "b", messages=json.loads(json.dumps(first.messages)))
    run(agent, "c")
    assert [[m["content"] for m in request["messages"]] for request in model.requests] == [
        ["a"],
        ["a", "one", "b"],
        ["c"],
    ]
    assert len(first.messages) == 2


def test_an_interrupt_leaves_every_call_answered_and_the_trace_stored(subtract, stored):
    @tool
    def stuck():
        raise KeyboardInterrupt

    agent = Agent(model=calling(("subtract", {"a": 1}), ("stuck", {}), ("subtract", {"a": 2})), tools=[subtract, stuck])
    with pytest.raises(KeyboardInterrupt):
        agent.run_sync("go")
    assert ["interrupted" in text for text in results(agent.last_run)] == [False, True, True]
    assert '"outcome":"interrupted"' in stored()


def test_cancelling_a_run_cancels_its_calls():
    async def scenario():
        started, stopped = asyncio.Semaphore(0), []

        @tool
        async def wait():
            try:
                started.release()
                await asyncio.Event().wait()
            finally:
                stopped.append(True)

        agent = Agent(model=calling(("wait", {}), ("wait", {})), tools=[wait])
        task = asyncio.create_task(agent.run("go"))
        await started.acquire()
        await started.acquire()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), stopped, agent.last_run.outcome

    assert asyncio.run(scenario()) == (True, [True, True], "interrupted")


def test_concurrent_runs_keep_their_callers_apart():
    @tool
    async def who(ctx: Ctx) -> str:
        await asyncio.sleep(0)
        return ctx.agent

    async def both():
        return await asyncio.gather(*(Agent(name, calling(("who", {})), [who]).run("go") for name in "ab"))

    assert list(map(results, asyncio.run(both()))) == [["a"], ["b"]]


def test_a_denied_tool_is_neither_shown_nor_callable(run, subtract):
    ran = []
    wipe, peek = (tool(name)(lambda: ran.append(1)) for name in ("wipe", "peek"))
    model = calling(("wipe", {}), ("peek", {}), ("wip", {}))
    hooks = PolicyHooks(tool_filter=ToolFilter(denied_tools=["wipe"]))
    agent = Agent(
        "a", model, [Toolset([wipe, peek]), subtract], tool_filter=ToolFilter(["wipe", "subtract"]), hooks=hooks
    )
    texts = results(run(agent, "go"))
    assert [shown["name"] for shown in model.requests[0]["tools"]] == list(agent.reachable()) == ["subtract"]
    assert (ran, texts[0][:6], texts[1][:6]) == ([], "DENIED", "DENIED")
    assert "wipe" not in texts[2] and "peek" not in texts[2]


def test_an_agent_follows_edits_of_its_tools_and_filters(subtract):
    model = ScriptedModel(["."] * 3)
    agent = Agent(model=model, tools=[subtract], tool_filter=ToolFilter())
    agent.run_sync("go")
    subtract.updateNonLlmKwargs([InjectedArg("a", 1)])
    agent.run_sync("go")
    agent.tool_filter.denied_tools.append("subtract")
    agent.run_sync("go")
    shown = [[list(t["parameters"]["properties"]) for t in request["tools"]] for request in model.requests]
    assert shown == [[["a"]], [[]], []]


def test_a_name_follows_the_draft_that_replaces_another():
    NativePy.createFromPySrc("def answer(): return 1", "answer")
    agent = Agent(model=calling(("answer", {})), tools="answer")
    NativePy.createFromPySrc("def answer(): return 2", "answer")
    assert results(agent.run_sync("go")) == ["2"]


def test_approvals_are_recorded_with_who_gave_them(run):
    send = tool("send", action="send_external")(lambda to: f"sent to {to}")
    hooks = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: arguments["to"] == "us"))
    for given, expected in ((hooks, [(True, "gate"), (False, "gate")]), (None, [(False, "nobody")] * 2)):
        done = run(Agent("a", calling(("send", {"to": "us"}), ("send", {"to": "them"})), [send], hooks=given), "go")
        assert [(e["approved"], e["by"]) for e in done.trace if e["event"] == "approval"] == expected


def test_being_super_waives_no_approval():
    wipe = tool("wipe", action="write_or_delete")(lambda: "gone")
    assert results(Agent("a", calling(("wipe", {})), [wipe], is_super=True).run_sync("go"))[0].startswith("DENIED")


def test_a_stock_tool_is_asked_about_once_and_what_it_blocks_not_at_all(tmp_path):
    for name in ("data.db", ".env", "notes.txt"):
        (tmp_path / name).write_text("A=1")
    asked = []
    hooks = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: asked.append(arguments["path"]) or True))
    model = calling(*(("read_file", {"path": name}) for name in ("data.db", ".env", "notes.txt")))
    done = Agent("a", model, ["read_file"], hooks=hooks).run_sync("go")
    assert (asked, [m.get("error") for m in done.messages[2:5]]) == (["data.db", "notes.txt"], [None, "BLOCKED", None])


@pytest.mark.parametrize(
    ("act", "advice"),
    [
        (lambda: Agent().run_sync("go"), "NOTEBOOK_TOOLS_MODEL"),
        (lambda: Agent(model=calling(("a", {}))).run_sync(""), "needs a prompt"),
        (lambda: Agent(model=ScriptedModel([])).run_sync("go"), "script has no item"),
        (lambda: Agent(model=ScriptedModel(["."])).run_sync("go", messages=["hi"]), "earlier run"),
        (lambda: ScriptedModel([{"tool": "a"}]), "list of calls"),
        (lambda: Agent(tools=[len]), "under @tool"),
        (lambda: Agent(tools=[tool("a")(lambda: 1), tool("a")(lambda: 2)]), "Two tools"),
        (lambda: Agent(tools=["ecko"]), "Did you mean 'echo'"),
        (lambda: Agent(max_steps=0), "max_steps"),
        (lambda: Agent(is_super="false"), "is_super"),
        (lambda: Agent(hooks=ToolFilter()), "PolicyHooks"),
    ],
)
def test_a_mistake_names_its_fix(act, advice):
    with pytest.raises(ToolError, match=advice):
        act()


def test_the_latest_agent_of_a_name_is_live():
    Agent("listed")
    latest = Agent("listed", "anthropic:some-model")
    assert [agent for agent in live_agents() if agent.name == "listed"] == [latest]
    assert repr(latest) == "<Agent listed (anthropic:some-model), 0 tools>"


@pytest.mark.parametrize(
    "message",
    [
        {"role": ["user"], "content": "Hello."},
        {"role": "assistant", "content": "", "tool_calls": "add"},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "function": {"name": "add"}}]},
    ],
)
def test_messages_in_another_format_are_refused_before_the_model_is_asked(message):
    model = ScriptedModel(["Hello."])
    with pytest.raises(ToolError, match="messages takes"):
        Agent(model=model).run_sync("Go on.", [message])
    assert model.requests == []
