import asyncio
import base64
import json
import sqlite3
from contextlib import contextmanager

import anthropic
import ollama
import openai
import pytest
from google.genai import types as gemini
from openai.types.chat import ChatCompletion, ChatCompletionToolMessageParam
from openai.types.responses import Response
from openai.types.responses.response_input_param import FunctionCallOutput

from notebook_tools import ApprovalGate, InjectedArg, PolicyHooks, ToolError, ToolFilter, Toolset, tool
from tests.interop.samples import KEY, fits, fits_bedrock, shop
from tests.model_server import model_server


class Chat:
    cut = ("length", "content_filter")

    def reply(self, calls, stop=None):
        listed = [
            {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for n, (name, arguments) in enumerate(calls)
        ]
        message = {"role": "assistant", "content": "Done.", "tool_calls": listed or None}
        choice = {"index": 0, "finish_reason": stop or ("tool_calls" if calls else "stop"), "message": message}
        return {"id": "r", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}

    def as_object(self, reply):
        return ChatCompletion.model_validate(reply)

    def inner(self, reply):
        return reply["choices"][0]["message"]

    def read(self, messages):
        """For each answer: its id, text, whether it is flagged as an error, and images."""
        fits(list[ChatCompletionToolMessageParam], messages)
        return [(message["tool_call_id"], message["content"], None, None) for message in messages]


class Responses:
    cut = ("incomplete", "failed")

    def reply(self, calls, stop=None):
        items = [
            {"type": "function_call", "id": f"i{n}", "call_id": f"c{n}", "name": name, "arguments": json.dumps(args)}
            for n, (name, args) in enumerate(calls)
        ]
        output = [{"type": "reasoning", "id": "t", "summary": []}, *items]
        usual = {"id": "r", "object": "response", "created_at": 0, "model": "m", "tools": [], "tool_choice": "auto"}
        return usual | {"parallel_tool_calls": True, "status": stop or "completed", "output": output, "error": None}

    def as_object(self, reply):
        return Response.model_validate(reply)

    def inner(self, reply):
        return reply["output"]

    def read(self, messages):
        fits(list[FunctionCallOutput], messages)
        parts = [
            (m["call_id"], m["output"] if type(m["output"]) is list else [{"text": m["output"]}]) for m in messages
        ]
        return [(id, p[0]["text"], None, [base64.b64decode(i["image_url"][22:]) for i in p[1:]]) for id, p in parts]


class Anthropic:
    cut = ("max_tokens", "schema_enforcement_failed", "refusal", "model_context_window_exceeded")

    def reply(self, calls, stop=None):
        blocks = [{"type": "tool_use", "id": f"c{n}", "name": c[0], "input": c[1]} for n, c in enumerate(calls)]
        search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
        usual = {"id": "r", "type": "message", "role": "assistant", "model": "m"}
        usual["usage"] = {"input_tokens": 1, "output_tokens": 1}
        return usual | {
            "stop_reason": stop or "tool_use",
            "content": [{"type": "text", "text": "Done."}, search, *blocks],
        }

    def as_object(self, reply):
        return anthropic.types.Message.model_validate(reply)

    def inner(self, reply):
        return reply["content"]

    def read(self, messages):
        (message,) = messages
        assert message["role"] == "user"
        fits(list[anthropic.types.ToolResultBlockParam], message["content"])
        answers = []
        for block in message["content"]:
            text, *images = block["content"] if type(block["content"]) is list else [{"text": block["content"]}]
            images = [base64.b64decode(image["source"]["data"]) for image in images]
            answers.append((block["tool_use_id"], text["text"], block.get("is_error", False), images))
        return answers


class Gemini:
    cut = ("MAX_TOKENS", "MALFORMED_FUNCTION_CALL")

    def reply(self, calls, stop=None):
        parts = [{"functionCall": {"id": f"c{n}", "name": c[0], "args": c[1]}} for n, c in enumerate(calls)]
        content = {"role": "model", "parts": [{"text": "Done."}, *parts]}
        return {"candidates": [{"content": content, "finishReason": stop or "STOP"}]}

    def as_object(self, reply):
        return gemini.GenerateContentResponse.model_validate(reply)

    def inner(self, reply):
        return reply["candidates"][0]["content"]

    def read(self, messages):
        (content,) = map(gemini.Content.model_validate, messages)
        return [
            (r.id, *r.response.values(), "error" in r.response, [part.inline_data.data for part in r.parts or ()])
            for r in (part.function_response for part in content.parts)
        ]


class Bedrock:
    cut = ("max_tokens", "malformed_tool_use")

    def reply(self, calls, stop=None):
        blocks = [{"toolUse": {"toolUseId": f"c{n}", "name": c[0], "input": c[1]}} for n, c in enumerate(calls)]
        message = {"role": "assistant", "content": [{"text": "Done."}, *blocks]}
        return {"output": {"message": message}, "stopReason": stop or "tool_use"}

    def as_object(self, reply):
        return reply

    def inner(self, reply):
        return reply["output"]["message"]

    def read(self, messages):
        fits_bedrock(messages=messages)
        return [
            (
                r["toolUseId"],
                r["content"][0]["text"],
                "status" in r,
                [i["image"]["source"]["bytes"] for i in r["content"][1:]],
            )
            for r in (block["toolResult"] for block in messages[0]["content"])
        ]


class Ollama:
    cut = ("length",)

    def reply(self, calls, stop=None):
        listed = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
        return {"done": True, "done_reason": stop or "stop", "message": {"role": "assistant", "tool_calls": listed}}

    def as_object(self, reply):
        return ollama.ChatResponse.model_validate(reply)

    def inner(self, reply):
        return reply["message"]

    def read(self, messages):
        fits(list[ollama.Message], [message | {"images": None} for message in messages])
        assert all(message["tool_name"] for message in messages)
        return [
            (f"c{n}", m["content"], None, [*map(base64.b64decode, m.get("images", ()))]) for n, m in enumerate(messages)
        ]


@pytest.fixture(params=[Chat, Responses, Anthropic, Gemini, Bedrock, Ollama])
def provider(request):
    return request.param()


@pytest.mark.parametrize("form", ["dict", "object", "inner", "awaited"])
def test_every_call_is_answered_in_order(provider, form):
    tools, _ = shop()
    reply = provider.reply(
        [
            ("price", {"item": "tea", "count": 2}),
            ("price", {"item": "unicorn"}),
            ("price", {"item": "tea", "api_key": "mine"}),
            ("prices", {}),
            ("whoami", {}),
            ("photo", {}),
        ]
    )
    reply = {"object": provider.as_object, "inner": provider.inner}.get(form, dict)(reply)
    injected = {"user": "ada"}
    messages = (
        asyncio.run(tools.arespond(reply, injected=injected))
        if form == "awaited"
        else tools.respond(reply, injected=injected)
    )
    ids, texts, flags, images = zip(*provider.read(messages), strict=True)
    assert ids == ("c0", "c1", "c2", "c3", "c4", "c5")
    assert [text.split(":")[0] for text in texts[:5]] == [
        "6 EUR",
        "NOT_SOLD",
        "INVALID_ARGUMENTS",
        "UNKNOWN_TOOL",
        "ada",
    ]
    assert flags in ((False, True, True, True, False, False), (None,) * 6)
    assert "cannot be shown" in texts[5] if isinstance(provider, Chat) else images[5][0].startswith(b"\x89PNG")
    assert KEY not in str(messages)


def test_a_reply_without_calls_needs_no_answer(provider):
    reply = provider.reply([])
    assert shop()[0].respond(reply) == shop()[0].respond(provider.as_object(reply)) == []


def test_a_truncated_reply_runs_nothing(provider):
    tools, done = shop()
    for stop in provider.cut:
        reply = provider.reply([("price", {"item": "tea"}), ("price", {"item": "co"})], stop)
        for messages in (tools.respond(reply), asyncio.run(tools.arespond(provider.as_object(reply)))):
            assert [f"cut off ({stop})" in text for _, text, _, _ in provider.read(messages)] == [True, True]
    assert done == []


def test_a_stream_that_broke_off_runs_nothing():
    tools, done = shop()
    reply = Anthropic().as_object(Anthropic().reply([("price", {"item": "tea"})]) | {"stop_reason": None})
    assert tools.respond(reply)[0]["content"][0]["is_error"] and done == []


def texts(messages):
    return [message["content"] for message in messages]


@pytest.mark.parametrize(("arguments", "start"), [("", "ada"), (None, "ada"), ('{"a": "/tm', "INVALID_ARGUMENTS")])
def test_empty_arguments_are_none_and_cut_ones_are_refused(arguments, start):
    reply = Chat().reply([("whoami", {})])
    reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    assert texts(shop()[0].respond(reply, injected={"user": "ada"}))[0].startswith(start)


def test_a_sensitive_call_needs_the_gate():
    tools, done = shop()
    reply = Chat().reply([("cancel", {"order": 1}), ("cancel", {"order": 2})])
    assert [text[:6] for text in texts(tools.respond(reply))] == ["DENIED", "DENIED"]

    async def gate(name, arguments):
        return arguments["order"] == 2

    hooks = PolicyHooks(approval_gate=ApprovalGate(gate))
    for messages in (tools.respond(reply, hooks), asyncio.run(tools.arespond(reply, hooks))):
        assert [text[:6] for text in texts(messages)] == ["DENIED", "cancel"]
    assert done == [("cancel", 2)] * 2


def test_a_filtered_tool_neither_runs_nor_is_suggested():
    tools, done = shop()
    reply = Chat().reply([("price", {"item": "tea"}), ("prize", {})])
    denied, unknown = texts(tools.respond(reply, PolicyHooks(ToolFilter(denied_tools=["price"]))))
    assert denied.startswith("DENIED") and "price" not in unknown and done == []


def test_async_tools_run_side_by_side_and_sync_ones_keep_their_thread():
    meeting = asyncio.Barrier(2)

    @tool(timeout=30)
    async def meet(name: str) -> str:
        await meeting.wait()
        return name

    @tool(nonLlmKwargs=[InjectedArg("db", sqlite3.connect(":memory:"))])
    def query(db: sqlite3.Connection) -> int:
        return db.execute("select 7").fetchone()[0]

    reply = Chat().reply([("meet", {"name": "a"}), ("query", {}), ("meet", {"name": "b"})])
    assert texts(asyncio.run(Toolset([meet, query]).arespond(reply))) == ["a", "7", "b"]


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("Hello", "cannot read this str"),
        (None, "cannot read"),
        ({"choices": [{"delta": {"content": "He"}}]}, "chunk of a stream"),
        ({"type": "error", "error": {"message": "Overloaded"}}, "Overloaded"),
        ([Chat().inner(Chat().reply([("price", {})]))], "list of messages"),
    ],
)
def test_what_is_no_reply_is_refused(reply, advice):
    with pytest.raises(ToolError, match=advice):
        shop()[0].respond(reply)


def test_a_misspelt_injected_name_is_the_authors_error():
    with pytest.raises(ToolError, match="Did you mean 'user'"):
        shop()[0].respond(Chat().reply([]), injected={"usr": "ada"})


@contextmanager
def model_on_loopback(provider):
    """Asks for a price, and then finishes. Gives its URL and the requests that it got."""
    with model_server(lambda _: provider.reply([("price", {"item": "tea"})] * (len(server.requests) == 1))) as server:
        yield server.url, server.requests


def test_round_trip_with_the_openai_client():
    tools, messages = shop()[0], [{"role": "user", "content": "Tea?"}]
    with model_on_loopback(Chat()) as (url, requests), openai.OpenAI(base_url=url, api_key="none") as client:
        while True:
            reply = client.chat.completions.create(model="m", messages=messages, tools=tools.export("openai", True))
            if not (answers := tools.respond(reply)):
                break
            messages += [reply.choices[0].message, *answers]
    assert requests[0]["tools"] == tools.export("openai", True)
    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "c0", "content": "3 EUR"}


def test_round_trip_with_the_openai_client_on_responses():
    tools, items = shop()[0], [{"role": "user", "content": "Tea?"}]
    with model_on_loopback(Responses()) as (url, requests), openai.OpenAI(base_url=url, api_key="none") as client:
        while True:
            reply = client.responses.create(model="m", input=items, tools=tools.export("openai-responses"))
            if not (answers := tools.respond(reply)):
                break
            items += [*reply.output, *answers]
    assert requests[1]["input"][-1] == {"type": "function_call_output", "call_id": "c0", "output": "3 EUR"}


def test_round_trip_with_the_anthropic_client():
    tools, messages = shop()[0], [{"role": "user", "content": "Tea?"}]
    with model_on_loopback(Anthropic()) as (url, requests), anthropic.Anthropic(base_url=url, api_key="none") as client:
        while True:
            reply = client.messages.create(model="m", max_tokens=9, messages=messages, tools=tools.export("anthropic"))
            if not (answers := tools.respond(reply)):
                break
            messages += [{"role": "assistant", "content": reply.content}, *answers]
    assert requests[0]["tools"] == tools.export("anthropic")
    assert requests[1]["messages"][-1]["content"] == [{"type": "tool_result", "tool_use_id": "c0", "content": "3 EUR"}]


@pytest.mark.parametrize("kind", [Chat, Ollama])
def test_the_list_of_calls_alone_is_answered(kind):
    message = kind().inner(kind().reply([("price", {"item": "tea"})]))
    assert texts(shop()[0].respond(message["tool_calls"])) == ["3 EUR"]


def test_a_list_that_holds_replies_is_not_taken_for_a_reply_without_calls(provider):
    reply = provider.reply([("price", {"item": "tea"})])
    for wrong in ([reply], Chat().reply([("price", {})])["choices"], [{"type": "tool_call", "name": "price"}]):
        with pytest.raises(ToolError, match="the one reply"):
            shop()[0].respond(wrong)


def test_a_name_that_is_not_text_is_an_unknown_tool():
    assert texts(shop()[0].respond(Chat().reply([(["price"], {})])))[0].startswith("UNKNOWN_TOOL")


def test_an_awaited_write_keeps_its_place_among_the_reads():
    held = ["old"]

    @tool(action="read")
    async def get(turns: int) -> str:
        for _ in range(turns):
            await asyncio.sleep(0)
        return held[0]

    @tool(action="write_or_delete")
    async def put() -> None:
        for _ in range(5):
            await asyncio.sleep(0)
        held[0] = "new"

    reply = Chat().reply([("get", {"turns": 50}), ("put", {}), ("get", {"turns": 0})])
    hooks = PolicyHooks(approval_gate=ApprovalGate(lambda *_: True))
    assert texts(asyncio.run(Toolset([get, put]).arespond(reply, hooks))) == ["old", "null", "new"]
