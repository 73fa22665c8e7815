"""Real provider clients, against a loopback server."""

import asyncio
import base64
import io
import json
import os

import PIL.Image
import pytest
from pydantic_ai.direct import model_request
from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import infer_model
from pydantic_ai.models.test import TestModel as SampleModel

from notebook_tools import Agent, InjectedArg, Tool, ToolError, tool
from notebook_tools.agents import AgentError
from notebook_tools.core.results import Image
from tests.agents.provider import chat, claude, says, uses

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
    agent = Agent("a", "anthropic:m", [stock, tool("chart")(lambda: PIL.Image.new("RGB", (2, 2)))])
    saved = json.dumps(agent.run_sync("go").messages)
    assert agent.run_sync("more", messages=json.loads(saved)).output == "Done."
    _, turn, answers, *_ = provider.requests[-1]["messages"]
    assert turn["content"][0] == thought
    failed, pictured = answers["content"]
    assert failed["is_error"] and pictured["content"][-1]["source"]["data"].startswith("iVBOR")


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


def test_every_variable_of_a_provider_is_read_from_dotenv_and_expanded(provider, tmp_path):
    lines = [f"HOST={provider.url}", "AZURE_OPENAI_ENDPOINT=${HOST}", "AZURE_OPENAI_API_KEY=k", "OPENAI_API_VERSION=v7"]
    (tmp_path / ".env").write_text("\n".join(lines))
    provider.replies.append({"error": {"message": "Reached."}})
    with pytest.raises(AgentError, match="Reached"):
        Agent(model="azure:m").run_sync("go")
    assert "OPENAI_API_VERSION" not in os.environ


def test_thinking_that_holds_a_secret_goes_back_signed_and_is_not_kept(provider, stock):
    thought = {"type": "thinking", "thinking": f"Is it {KEY}?", "signature": "signed"}
    provider.replies += [claude(thought, uses("stock", item="nails")), claude(says("Done."))]
    done = Agent("a", "anthropic:m", [stock]).run_sync("go")
    assert provider.requests[1]["messages"][1]["content"][0] == thought
    assert KEY not in json.dumps([done.messages, done.trace])


def test_images_are_made_to_fit_or_named(provider):
    wide, drawing = PIL.Image.new("RGB", (9000, 30)), Image(b"<svg/>", "image/svg+xml")
    provider.replies += [claude(uses("charts")), claude(says("Done."))]
    Agent("a", "anthropic:m", [tool("charts")(lambda: [drawing, wide])]).run_sync("go")
    text, picture = provider.requests[1]["messages"][2]["content"][0]["content"]
    assert "image 1 cannot be shown here: it is image/svg+xml" in text["text"]
    assert PIL.Image.open(io.BytesIO(base64.b64decode(picture["source"]["data"]))).width == 2000


def test_a_choice_at_the_root_of_a_schema_is_rewritten_and_still_checked(provider):
    forms = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "email")]
    find = Tool("find", executor=lambda **given: given, input_schema={"type": "object", "anyOf": forms})
    provider.replies += [claude(uses("find"), uses("find", "d", id="7")), claude(says("Done."))]
    done = Agent("a", "anthropic:m", [find]).run_sync("go")
    for schema in (provider.requests[0]["tools"][0]["input_schema"], find.export("anthropic")[0]["input_schema"]):
        assert "anyOf" not in schema and list(schema["properties"]) == ["id", "email"]
    assert [message.get("error") for message in done.messages[2:4]] == ["INVALID_ARGUMENTS", None]


def test_two_calls_with_one_id_each_have_their_result(provider):
    provider.replies += [claude(uses("echo", text="one"), uses("echo", text="two")), claude(says("Done."))]
    trace = Agent("a", "anthropic:m", [tool("echo")(lambda text: text)]).run_sync("go").trace
    sent = {event["call"]: event["arguments"]["text"] for event in trace if event["event"] == "tool_call"}
    assert {event["call"]: event["result"] for event in trace if event["event"] == "tool_result"} == sent
    assert list(sent.values()) == ["one", "two"]
