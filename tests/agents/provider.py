"""A loopback server that speaks OpenAI's chat API and Anthropic's, from a queue of replies."""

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


def claude(*blocks):
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    usage = {"input_tokens": 7, "output_tokens": 3}
    reply = {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": blocks}
    return reply | {"stop_reason": stop, "usage": usage}


@contextmanager
def serving():
    with model_server(lambda request: server.replies.pop(0)) as server:
        server.replies = []
        yield server
