"""A loopback server that speaks OpenAI's chat API and Anthropic's, from a queue of replies."""

import json
from contextlib import contextmanager

from tests.model_server import model_server


def chat(text=None, calls=(), finish=None):
    sent = [
        {"id": f"c{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(calls)
    ]
    message = {"role": "assistant", "content": text, "tool_calls": sent or None}
    choice = {"index": 0, "message": message, "finish_reason": finish or ("tool_calls" if calls else "stop")}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    return {"id": "r", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def chat_stream(*pieces, calls=()):
    """A piece is text, or something to call at that point."""

    def chunk(delta, finish=None):
        return chat() | {
            "object": "chat.completion.chunk",
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
            "usage": None,
        }

    for piece in pieces:
        if isinstance(piece, str):
            yield chunk({"content": piece})
        else:
            piece()
    sent = chat(calls=calls)["choices"][0]["message"]["tool_calls"] or ()
    yield from (chunk({"tool_calls": [call | {"index": index}]}) for index, call in enumerate(sent))
    yield chunk({}, "tool_calls" if calls else "stop") | {"usage": chat()["usage"]}


def claude(*blocks, stop=None):
    stop = stop or ("tool_use" if blocks and blocks[-1]["type"] == "tool_use" else "end_turn")
    usage = {"input_tokens": 7, "output_tokens": 3}
    reply = {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": blocks}
    return reply | {"stop_reason": stop, "usage": usage}


def says(text):
    return {"type": "text", "text": text}


def uses(name, call="c", **arguments):
    return {"type": "tool_use", "id": call, "name": name, "input": arguments}


def claude_stream(block, *, ends=True):
    """The events of a reply with one block. If it does not end, a call's arguments never come."""
    reply, is_call = claude(block), block["type"] == "tool_use"
    start = {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    opening = {"type": "content_block_start", "index": 0, "content_block": block | ({"input": {}} if is_call else {})}
    if not ends:
        return [start, opening]
    arguments = {"type": "input_json_delta", "partial_json": json.dumps(block.get("input"))}
    return [
        *(start, opening, *[{"type": "content_block_delta", "index": 0, "delta": arguments}] * is_call),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": 3}},
        {"type": "message_stop"},
    ]


def responses(*items):
    usual = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed", "tools": []}
    return usual | {"output": items, "parallel_tool_calls": True, "tool_choice": "auto"}


@contextmanager
def serving():
    with model_server(lambda request: server.replies.pop(0)) as server:
        server.replies = []
        yield server
