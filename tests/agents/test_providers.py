"""Real provider clients, against a loopback server."""

import asyncio
import json
import os

import pytest
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import infer_model
from pydantic_ai.models.test import TestModel as SampleModel

from notebook_tools import Agent, InjectedArg, ToolError, tool
from notebook_tools.agents import AgentError
from notebook_tools.core.results import Image
from tests.agents.provider import chat, claude

KEY = "plum-orchard-71"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def stock(ran):
    @tool(nonLlmKwargs=[InjectedArg("api_key", KEY)])
    def stock(item: str, api_key: str, limit: int = 5) -> str:
        """Units in stock."""
        ran.append(item)
        return f"12 (asked with {api_key})"

    return stock


@pytest.mark.parametrize("name", ["openai-chat:m", "ollama:m"])
def test_a_chat_model_calls_a_tool_and_never_sees_its_secret(run, provider, stock, name):
    provider.replies += [chat(f"Trying {KEY}", [("stock", '{"item": "nails"}'), ("stock", "")]), chat("Twelve.")]
    done = run(Agent("a", name, [stock], mission="Be brief."), f"Nails? Use {KEY}.")
    first, second = provider.requests
    assert (done.output, done.trace[1]["usage"]) == ("Twelve.", {"input_tokens": 7, "output_tokens": 3})
    assert list(first["tools"][0]["function"]["parameters"]["properties"]) == ["item", "limit"]
    assert [(m["role"], m["content"]) for m in second["messages"][:4]] == [
        *(("system", "Be brief."), ("user", "Nails? Use ***."), ("assistant", "Trying ***")),
        ("tool", "12 (asked with ***)"),
    ]
    assert "item: is required" in second["messages"][4]["content"]
    assert KEY not in json.dumps([provider.requests, done.messages, done.trace])


def test_claude_gets_its_reasoning_back_with_errors_flagged_and_images(provider, stock):
    thought = {"type": "thinking", "thinking": "Check first.", "signature": "signed"}
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in ("stock", "chart")]
    provider.replies += [claude(thought, *calls), *[claude({"type": "text", "text": "Done."})] * 2]
    agent = Agent("a", "anthropic:m", [stock, tool("chart")(lambda: Image(b"picture"))])
    saved = json.dumps(agent.run_sync("go").messages)
    assert agent.run_sync("more", messages=json.loads(saved)).output == "Done."
    _, turn, answers, *_ = provider.requests[-1]["messages"]
    assert turn["content"][0] == thought
    failed, pictured = answers["content"]
    assert failed["is_error"] and pictured["content"][-1]["source"]["data"] == "cGljdHVyZQ=="


def test_a_reply_that_was_cut_off_runs_nothing(provider, stock, ran):
    provider.replies += [chat(calls=[("stock", '{"item": "na"}')], finish="length"), chat("It was", finish="length")]
    with pytest.raises(AgentError, match="token limit") as caught:
        Agent("a", "openai-chat:m", [stock]).run_sync("go")
    assert (ran, caught.value.run.output) == ([], "It was")
    assert "cut off" in provider.requests[1]["messages"][-1]["content"]


def test_after_a_provider_failure_the_run_resumes_without_calling_again(provider, stock, ran, stored):
    refusal = {"error": {"message": "Too long for key-of-the-test-server"}}
    provider.replies += [chat(calls=[("stock", '{"item": "nails"}')]), refusal, chat("Twelve.")]
    agent = Agent("a", "openai-chat:m", [stock])
    with pytest.raises(AgentError, match=r"Too long for \*\*\*") as caught:
        agent.run_sync("go")
    assert (agent.run_sync(messages=caught.value.run.messages).output, ran) == ("Twelve.", ["nails"])
    assert "key-of-the-test-server" not in stored()


def test_the_projects_dotenv_names_the_model_and_gives_its_key(provider, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    (tmp_path / ".env").write_text("NOTEBOOK_TOOLS_MODEL=openai-chat:chosen\nOPENAI_API_KEY=from-the-file\n")
    provider.replies.append(chat("Hello."))
    assert Agent().run_sync("go").output == "Hello."
    assert (provider.requests[0]["model"], provider.keys) == ("chosen", ["Bearer from-the-file"])
    assert "OPENAI_API_KEY" not in os.environ


def test_one_model_object_serves_runs_on_different_loops_and_its_owner_afterwards(provider):
    provider.replies += [chat(str(number)) for number in range(4)]
    model = infer_model("openai-chat:m")
    agent = Agent(model=model)
    outputs = [asyncio.run(agent.run("go")).output, agent.run_sync("go").output, asyncio.run(agent.run("go")).output]
    assert outputs == ["0", "1", "2"]
    assert asyncio.run(model_request(model, [ModelRequest.user_text_prompt("go")])).text == "3"


def test_any_pydantic_ai_model_will_do(stock, ran):
    assert "12" in Agent(model=SampleModel(), tools=[stock]).run_sync("go").output
    assert len(ran) == 1


@pytest.mark.parametrize(
    ("model", "advice"), [("gpt", "PROVIDER:MODEL"), ("anthropic:m", "ANTHROPIC_API_KEY"), (3, "int")]
)
def test_a_model_that_cannot_be_used_says_why(provider, monkeypatch, model, advice):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    with pytest.raises(ToolError, match=advice):
        Agent(model=model).run_sync("go")
