"""Reading the tool calls in each provider's reply, and writing the messages that answer them.

A reply is an SDK object or a dict: the whole response, or only its message, content blocks or output items.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from notebook_tools.core.errors import ToolError
from notebook_tools.core.results import ToolResult
from notebook_tools.interop.images import fitted

Json = dict[str, Any]

_UNSPECIFIED = "FINISH_REASON_UNSPECIFIED"
_NO_END = "its stream did not end"
_NO_ANSWER = {
    "pause_turn": "Add the model's turn to the messages as it is, and ask again.",
    **dict.fromkeys((_NO_END, "in_progress", "queued", "failed", "cancelled", "error", "abort"), "Ask again."),
    **dict.fromkeys(
        ("malformed_function_call", "unexpected_tool_call", "malformed_tool_use", "schema_enforcement_failed"),
        "The model tried to call a tool, and failed. Ask again.",
    ),
}


class ReplyError(ToolError):
    """What was given to `respond` is not a provider's reply, or is neither an answer nor a call."""


class RequestedCall(NamedTuple):
    """One call by the model. `source` is the provider's own item."""

    id: str | None
    name: str
    arguments: Any
    source: Any = None

    @property
    def other_set(self) -> str | None:
        """The namespace, toolset or kind of tool that the call is addressed to, or None for one of our tools."""
        return _get(self.source, "namespace", "toolset_name") or ("custom" if _get(self.source, "custom") else None)


Answers = Sequence[tuple[RequestedCall, ToolResult]]


class RequestedCalls(NamedTuple):
    """A reply's calls, and the writer of their answers. `cut_by` is the stop reason if the reply is unfinished."""

    calls: list[RequestedCall]
    write: Callable[[Answers], list[Json]]
    cut_by: str | None = None


def _get(holder: Any, *names: str) -> Any:
    """The first of these fields that is set."""
    is_mapping = type(holder) is dict or isinstance(holder, Mapping)
    for name in names:
        value = holder.get(name) if is_mapping else getattr(holder, name, None)
        if value is not None:
            return value
    return None


def _name(holder: Any) -> str:
    return str(_get(holder, "name") or "")


def _calls(items: Sequence[Any], id_key: str, arguments_key: str) -> list[RequestedCall]:
    return [RequestedCall(_get(item, id_key), _name(item), _get(item, arguments_key), item) for item in items]


def _require_call_or_answer(turn: RequestedCalls) -> RequestedCalls:
    """Raise if a reply has neither calls nor a final answer. A caller takes any reply without calls for the answer."""
    if not turn.calls and (advice := _NO_ANSWER.get((turn.cut_by or "").lower())):
        raise ReplyError(f"That reply is neither an answer nor a call ({turn.cut_by}). {advice}")
    return turn


def _abnormal_reason(reason: Any, finished: tuple[str, ...]) -> str | None:
    """The stop reason as text, or None if there is none or it is one of `finished`."""
    reason = getattr(reason, "value", reason)
    return None if not reason or reason in finished else str(reason)


def read_reply(reply: Any) -> RequestedCalls:
    """Recognise the provider by the reply's shape, and read its calls."""
    return _require_call_or_answer(_read(reply))


def _read(reply: Any) -> RequestedCalls:
    if isinstance(reply, list | tuple):
        return _read_items(reply, None)
    if (choices := _get(reply, "choices")) is not None:
        if not choices:
            return _NO_CALLS
        turn = _read(choices[0])
        return turn if _get(choices[0], "finish_reason") else turn._replace(cut_by=_NO_END)
    if _get(reply, "candidates", "prompt_feedback", "promptFeedback") is not None:
        candidate = (_get(reply, "candidates") or [None])[0]
        turn = _read_gemini(_get(_get(candidate, "content"), "parts") or [], candidate)
        has_ended = candidate is None or _abnormal_reason(
            _get(candidate, "finish_reason", "finishReason"), (_UNSPECIFIED,)
        )
        return turn if has_ended else turn._replace(cut_by=_NO_END)
    if _get(reply, "delta") is not None:
        raise ReplyError("That is one chunk of a stream. Give respond() the whole reply that the stream adds up to.")
    if _get(reply, "error") is not None and _get(reply, "output") is None:
        raise ReplyError(f"That is the provider's error, not a reply: {str(_get(reply, 'error'))[:500]}")
    if (output := _get(reply, "output")) is not None and not isinstance(output, str):
        is_list = isinstance(output, list | tuple)
        turn = _read_items(output if is_list else _get(_get(output, "message"), "content") or [], reply)
        is_whole = _get(reply, "status", "stopReason") or (is_list and _get(reply, "id") is None)
        return turn if is_whole else turn._replace(cut_by=_NO_END)
    if (message := _get(reply, "message")) is not None and not isinstance(message, str):
        return _read_chat(message, reply)
    if (parts := _get(reply, "parts") or _get(_get(reply, "content"), "parts")) is not None:
        return _read_gemini(parts, reply)
    if _get(reply, "tool_calls") is not None:
        return _read_chat(reply, reply)
    if isinstance(content := _get(reply, "content"), list | tuple):
        return _read_items(content, reply)
    if _get(reply, "role") is not None:
        return _NO_CALLS
    raise ReplyError(
        f"respond() cannot read this {type(reply).__name__}. Give it the reply of OpenAI, Anthropic, Gemini, Bedrock "
        "or Ollama, as the SDK returns it or as a dict."
    )


def _read_chat(message: Any, reply: Any) -> RequestedCalls:
    """Read a reply of OpenAI's Chat Completions, or of Ollama, whose calls have no type and non-text arguments."""
    calls = []
    for item in _get(message, "tool_calls") or ():
        function = _get(item, "function", "custom")
        if function is None:
            raise ReplyError("These tool calls are in no provider's format. For a framework's, use export() instead.")
        calls.append(RequestedCall(_get(item, "id"), _name(function), _get(function, "arguments"), item))
    is_ollama = _get(reply, "done") is not None or any(
        _get(call.source, "type") is None and (call.id is None or isinstance(call.arguments, Mapping)) for call in calls
    )
    reason = _get(reply, "finish_reason", "done_reason")  # compatible servers have many words for a normal end
    cut_by = reason if reason in ("length", "model_length", "max_tokens", "content_filter", "error", "abort") else None
    if _get(reply, "done") is False or (_get(reply, "index") is not None and not reason):
        cut_by = _NO_END
    return RequestedCalls(calls, _write_ollama if is_ollama else _write_chat, cut_by)


def _read_gemini(parts: Sequence[Any], candidate: Any) -> RequestedCalls:
    found = [call for part in parts if (call := _get(part, "function_call", "functionCall")) is not None]
    cut_by = _abnormal_reason(_get(candidate, "finish_reason", "finishReason"), ("STOP", _UNSPECIFIED))
    if any(_get(call, "will_continue", "willContinue", "partial_args", "partialArgs") for call in found):
        cut_by = "it is part of a stream"
    return RequestedCalls(_calls(found, "id", "args"), _write_gemini, cut_by)


def _read_items(items: Sequence[Any], reply: Any) -> RequestedCalls:
    """Read Anthropic's or Bedrock's blocks, Responses' items or Gemini's parts.

    Calls of the provider's own tools are skipped.
    """
    cut_by = _abnormal_reason(_get(reply, "stop_reason", "stopReason"), ("tool_use", "end_turn", "stop_sequence"))
    if _get(reply, "usage") is not None and _get(reply, "stop_reason", "stopReason", "status", "output") is None:
        cut_by = _NO_END  # Anthropic's SDK drops an unfinished field, so such a call can look whole
    if found := [item for item in items if _get(item, "type") == "tool_use"]:
        return RequestedCalls(
            _calls(found, "id", "input"), _write_anthropic, None if cut_by == "pause_turn" else cut_by
        )
    if found := [item for item in items if _get(item, "type") == "function_call"]:
        states = (_abnormal_reason(_get(holder, "status"), ("completed",)) for holder in (reply, *found))
        return RequestedCalls(_calls(found, "call_id", "arguments"), _write_responses, next(filter(None, states), None))
    if found := [use for item in items if (use := _get(item, "toolUse")) and _get(use, "type") != "server_tool_use"]:
        return RequestedCalls(_calls(found, "toolUseId", "input"), _write_bedrock, cut_by)
    if reply is None and any(_get(item, "function") is not None for item in items):
        return _read_chat({"tool_calls": items}, None)
    if reply is None and any(map(_holds_calls_elsewhere, items)):
        raise ReplyError("That is a list of messages, choices or calls. Give respond() the one reply that has them.")
    turn = _read_gemini(items, reply)
    return turn._replace(cut_by=turn.cut_by or cut_by or _abnormal_reason(_get(reply, "status"), ("completed",)))


def _holds_calls_elsewhere(item: Any) -> bool:
    """Whether an item is a message, choice or call rather than a content block.

    If it were taken for a block, the reply would seem to have no calls, and the caller's loop would end silently.
    """
    try:
        return bool(_get(item, "type") == "tool_call" or _get(item, "tool_calls", "delta") or _read(item).calls)
    except ReplyError:
        return False


def _write_chat(answers: Answers) -> list[Json]:
    return [{"role": "tool", "tool_call_id": call.id, "content": fitted(result, ())[0]} for call, result in answers]


def _write_ollama(answers: Answers) -> list[Json]:
    messages = []
    for call, result in answers:
        text, images = fitted(result)
        message: Json = {"role": "tool", "tool_name": call.name, "content": text}
        if call.id:
            message["tool_call_id"] = call.id
        messages.append(message | {"images": [image.base64 for image in images]} if images else message)
    return messages


def _write_responses(answers: Answers) -> list[Json]:
    items = []
    for call, result in answers:
        text, images = fitted(result)
        item: Json = {"type": "function_call_output", "call_id": call.id, "output": text}
        if images:
            pictures = [{"type": "input_image", "image_url": image.data_url} for image in images]
            item["output"] = [{"type": "input_text", "text": text}, *pictures]
        if program := _get(_get(call.source, "caller"), "caller_id"):
            item["caller"] = {"type": "program", "caller_id": program}
        if call.other_set:
            item["namespace"] = call.other_set
        items.append(item)
    return items


def _write_anthropic(answers: Answers) -> list[Json]:
    blocks = []
    for call, result in answers:
        text, images = fitted(result)
        block: Json = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        if images:
            text_blocks = [{"type": "text", "text": text}] if text.strip() else []
            block["content"] = text_blocks + [
                {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.base64}}
                for image in images
            ]
        block |= {"toolset_name": call.other_set} if call.other_set else {}
        blocks.append(block if result.ok else block | {"is_error": True})
    return [{"role": "user", "content": blocks}]


def _write_gemini(answers: Answers) -> list[Json]:
    parts = []
    for call, result in answers:
        text, images = fitted(result)
        answer: Json = {"name": call.name, "response": {"output" if result.ok else "error": text}}
        if call.id:
            answer["id"] = call.id
        if images:
            answer["parts"] = [{"inline_data": {"mime_type": i.mime_type, "data": i.base64}} for i in images]
        parts.append({"function_response": answer})
    return [{"role": "user", "parts": parts}]


def _write_bedrock(answers: Answers) -> list[Json]:
    blocks = []
    for call, result in answers:
        text, images = fitted(result)
        content: list[Json] = [{"text": text if text.strip() else f'"{text}"'}]  # Bedrock refuses blank text
        content += [{"image": {"format": i.mime_type[6:], "source": {"bytes": i.data}}} for i in images]
        answer = {"toolUseId": call.id, "content": content}
        blocks.append({"toolResult": answer if result.ok else answer | {"status": "error"}})
    return [{"role": "user", "content": blocks}]


_NO_CALLS = RequestedCalls([], _write_chat)
