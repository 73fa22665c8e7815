"""Hidden arguments that come from who is calling, and what else a call tells its author."""

import asyncio
import json
from dataclasses import dataclass

import pytest

from notebook_tools import Agent, Ctx, InjectedArg, NativePy, Registry, ScriptedModel, Toolset, acting_as, tool
from notebook_tools.cli import main
from notebook_tools.core.context import progress_listener
from notebook_tools.jupyter.notebook_files import cell_for
from notebook_tools.jupyter.timeline import timeline_html

WHO = [InjectedArg("user", caller="sub")]


def made(source, *hidden, **options):
    name = source.rpartition("def ")[2].partition("(")[0]
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(nonLlmKwargs=hidden, action="read", **options))


@pytest.mark.parametrize("options", [{}, {"timeout": 60}, {"actionRequirement": "isolated"}])
def test_identity_and_progress_reach_a_tool_wherever_it_runs(options):
    source = "from notebook_tools import Ctx\n"
    source += "def f(ctx: Ctx, user: int = 1):\n    ctx.progress(1, 2, 'half')\n    return user"
    f, heard = made(source, *WHO, **options), []
    assert f.invoke().error.code == "DENIED" and "act_as" in f.invoke().advice
    listening = progress_listener.set(heard.append)
    with acting_as("42"):
        assert (f.call(), asyncio.run(f.ainvoke()).value) == (42, 42)
    progress_listener.reset(listening)
    with acting_as("ada"):
        assert f.invoke().error.code == "DENIED"
    assert list(map(str, heard)) == ["1 of 2: half"] * 2


def test_publishing_repeats_a_call_as_its_caller_and_stores_only_the_claim(tmp_path, capsys):
    f = made("def f(user: str): return user.upper()", InjectedArg("user", caller="email"))
    with acting_as("ada", email="ada@example.com"):
        f.call()
    f.publish()
    assert "1 answer" in capsys.readouterr().err and "ada" not in (tmp_path / "tools.toml").read_text()
    assert "--caller user=email" in cell_for("f") and Registry.open().invoke("f").error.code == "DENIED"
    assert main(["call", "f", "--as", "bo", "--claim", "email=bo@example.com"]) == 0
    assert capsys.readouterr().out == "BO@EXAMPLE.COM\n"


def test_a_fast_loop_reports_seldom_and_secrets_stay_out_of_its_messages():
    @tool(nonLlmKwargs=[InjectedArg("key", "plum-orchard-71", secret=True)])
    def work(ctx: Ctx, key: str):
        for done in range(1, 10_001):
            ctx.progress(done, 10_000, f"with {key}")

    frames = []
    agent = Agent("a", ScriptedModel([[("work", {})], "Done."]), [work])
    agent.run_sync("go", live=lambda events: frames.append(timeline_html(events())))
    assert len(frames) < 100 and any("running… 10,000 of 10,000: with ***" in frame for frame in frames)


def test_a_trace_and_the_command_give_the_author_the_traceback(capsys):
    source = "def f():\n    password = 'plum-tractor-velvet'; {}[len(password)]"
    run = Agent("a", ScriptedModel([[("f", {})], "No."]), [made(source)]).run_sync("go")
    assert "{}[len(password)]" in run.trace[3]["traceback"] and "plum" not in json.dumps(run.trace)
    assert "Traceback" not in json.dumps(run.messages) and "notebook_tools/" not in run.trace[3]["traceback"]
    made("def g():\n    return 1 / 0").publish(verify=False)
    assert main(["call", "g"]) == 1 and "return 1 / 0" in capsys.readouterr().err


def test_the_command_saves_images_and_overwrites_nothing(tmp_path, capsys):
    made("import PIL.Image\ndef chart(): return PIL.Image.new('RGB', (2, 2))").publish(verify=False)
    (tmp_path / "chart-1.png").write_text("mine")
    assert main(["call", "chart"]) == 0 and "saved as chart-2.png" in capsys.readouterr().out
    assert (tmp_path / "chart-2.png").read_bytes()[1:4] == b"PNG" and (tmp_path / "chart-1.png").read_text() == "mine"


@dataclass
class Visitor:
    user: str


@pytest.fixture
def whoami():
    return Toolset([tool("whoami", action="read", nonLlmKwargs=WHO)(lambda user: f"You are {user}")])


def test_one_pydantic_ai_agent_serves_many(whoami):
    import pydantic_ai

    agent = pydantic_ai.Agent("test", tools=whoami.export("pydantic-ai"))
    assert "You are ada" in agent.run_sync("?", deps=Visitor("ada")).output
    assert "You are bo" in agent.run_sync("?", deps={"sub": "bo"}).output


def test_one_langchain_graph_serves_many(whoami):
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    builder = StateGraph(MessagesState, context_schema=Visitor).add_node("tools", ToolNode(whoami.export("langchain")))
    graph = builder.set_entry_point("tools").compile()
    asked = {"messages": [AIMessage("", tool_calls=[{"name": "whoami", "args": {}, "id": "c"}])]}
    runs = [
        graph.invoke(asked, context=Visitor("ada")),
        graph.invoke(asked, {"configurable": {"user": "bo"}}),
        graph.invoke(asked),
    ]
    assert [run["messages"][-1].content[:11] for run in runs] == ["You are ada", "You are bo", "DENIED: Thi"]


def test_one_openai_agents_tool_serves_many(whoami):
    from agents.tool_context import ToolContext

    (native,) = whoami.export("openai-agents")
    for name in ("ada", "bo"):
        context = ToolContext(Visitor(name), tool_name="whoami", tool_call_id="c", tool_arguments="{}")
        assert asyncio.run(native.on_invoke_tool(context, "{}")) == f"You are {name}"
