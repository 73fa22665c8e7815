"""Replies that are neither an answer nor a call, through the providers' own clients."""

import anthropic
import openai
import pytest

from notebook_tools import Agent, ToolError, Toolset, tool
from notebook_tools.agents import AgentError
from tests.agents.provider import chat, claude, claude_stream, responses, says, uses

STREAMING = "anthropic:claude-sonnet-5-5"
ASK = {"model": "m", "messages": [{"role": "user", "content": "go"}]}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def search(ran):
    @tool(action="read")
    def search(folder: str = "ALL") -> str:
        ran.append(folder)
        return f"{folder}: " + "a line\n" * 500

    return search


def notices(run):
    return [event["text"] for event in run.trace if event["event"] == "notice"]


@pytest.mark.parametrize("block", [uses("search", folder="tmp"), says("The total is 12")])
def test_a_stream_that_ends_early_is_asked_for_again(run, provider, search, ran, block):
    provider.replies += [claude_stream(block, ends=False), claude_stream(says("The total is 1200."))]
    done = run(Agent("a", STREAMING, [search]), "go")
    assert (done.output, ran, len(done.messages)) == ("The total is 1200.", [], 2)
    assert "its stream ended early" in notices(done)[0]


def test_a_paused_turn_goes_on(provider):
    provider.replies += [claude(says("Let me look."), stop="pause_turn"), claude(says("Found."))]
    assert Agent("a", "anthropic:m").run_sync("go").output.endswith("Found.")
    assert provider.requests[1]["messages"][-1] == {"role": "assistant", "content": [says("Let me look.")]}


@pytest.mark.parametrize(
    ("model", "reply", "reason"),
    [
        ("anthropic:m", claude(), "empty"),
        ("anthropic:m", claude({"type": "thinking", "thinking": "Hm.", "signature": "s"}), "empty"),
        ("ollama:m", chat('{"name": "search", "arguments": {"folder": "a"}}'), "call as text"),
        ("ollama:m", chat('Looking. <tool_call>{"name": "search", "arguments": {}}</tool_call>'), "call as text"),
        ("ollama:m", chat('```json\n[{"function": {"name": "search", "parameters": {}}}]\n```'), "call as text"),
    ],
)
def test_a_reply_that_is_no_answer_is_tried_three_times(provider, search, ran, model, reply, reason):
    provider.replies += [reply] * 3
    with pytest.raises(AgentError, match=reason) as caught:
        Agent("a", model, [search]).run_sync("go")
    assert (caught.value.run.outcome, len(provider.requests), ran) == ("no_answer", 3, [])


def test_json_that_is_no_call_is_an_answer(provider, search):
    provider.replies.append(chat('{"name": "Ada", "arguments": 3}'))
    assert Agent("a", "ollama:m", [search]).run_sync("go").output == '{"name": "Ada", "arguments": 3}'


def test_a_call_in_another_namespace_does_not_run_ours(provider, search, ran):
    call = {"type": "function_call", "id": "i", "call_id": "c", "name": "search", "arguments": "{}", "namespace": "crm"}
    text = {"type": "output_text", "text": "No.", "annotations": []}
    answer = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    provider.replies += [responses(call), responses(answer), responses(call)]
    assert Agent("a", "openai:m", [search]).run_sync("go").messages[2]["error"] == "UNKNOWN_TOOL"
    with openai.OpenAI() as client:
        (output,) = Toolset([search]).respond(client.responses.create(model="m", input="go"))
    assert "UNKNOWN_TOOL" in output["output"] and ran == []


def test_a_model_that_repeats_itself_is_told_and_then_stopped(provider, search, ran):
    provider.replies += [chat(calls=[("search", "{}")])] * 9
    with pytest.raises(AgentError, match="search 5 times") as caught:
        Agent("a", "ollama:m", [search]).run_sync("go")
    warned = ["several times" in request["messages"][-1]["content"] for request in provider.requests]
    assert (warned, caught.value.run.outcome) == ([False, False, False, True, True], "repeating")


def test_polling_whose_answer_changes_is_not_repeating(provider):
    states = iter(range(9))
    provider.replies += [*[chat(calls=[("state", "{}")])] * 8, chat("Finished.")]
    assert Agent("a", "ollama:m", [tool("state")(lambda: next(states))]).run_sync("go").output == "Finished."


def test_old_results_are_shortened_when_the_context_is_full(provider, search):
    full = {
        "error": {"message": "This model's maximum context length is 8192 tokens.", "code": "context_length_exceeded"}
    }
    provider.replies += [*(chat(calls=[("search", f'{{"folder": "{name}"}}')]) for name in "ab"), full, chat("Done.")]
    done = Agent("a", "openai-chat:m", [search]).run_sync("go")
    old, new = (message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool")
    assert old.startswith("a: a line") and "shortened" in old and len(old) < 400 < len(new)
    assert "outgrew" in notices(done)[0]


def test_with_nothing_to_shorten_a_full_context_ends_the_run(provider):
    provider.replies.append({"error": {"message": "Too long.", "code": "context_length_exceeded"}})
    with pytest.raises(AgentError, match="Too long"):
        Agent("a", "openai-chat:m").run_sync("go")


def test_respond_runs_nothing_of_a_stream_that_ended_early(provider, search, ran):
    provider.replies += [claude_stream(block, ends=False) for block in (uses("search"), says("The total is 12"))]
    with anthropic.Anthropic() as client:

        def cut_reply():
            with client.messages.stream(max_tokens=9, **ASK) as stream:
                list(stream)
                return stream.current_message_snapshot

        assert Toolset([search]).respond(cut_reply())[0]["content"][0]["is_error"] and ran == []
        with pytest.raises(ToolError, match="neither an answer nor a call"):
            Toolset([search]).respond(cut_reply())


def test_respond_takes_no_paused_or_malformed_turn_for_an_answer(provider, search):
    from google import genai

    provider.replies += [
        claude(says("Wait."), stop="pause_turn"),
        {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
    ]
    with anthropic.Anthropic() as client, pytest.raises(ToolError, match="as it is, and ask again"):
        Toolset([search]).respond(client.messages.create(max_tokens=9, **ASK))
    with (
        genai.Client(api_key="k", http_options={"base_url": provider.url}) as client,
        pytest.raises(ToolError, match="tried to call a tool"),
    ):
        Toolset([search]).respond(client.models.generate_content(model="m", contents="go"))
