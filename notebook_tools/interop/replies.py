"""The calls in each provider's reply, and the messages that answer them.

A reply is an SDK object or a dict: the whole response, or only its message, content blocks or output items.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from notebook_tools.core.errors import ToolError
from notebook_tools.core.results import Image, ToolResult

Json = dict[str, Any]


class ReplyError(ToolError):
    """What was given to `respond` is not a provider's reply."""


class Call(NamedTuple):
    """One call by the model. `source` is the provider's own item."""

    id: str | None
    name: str
    arguments: Any
    source: Any = None


Answers = Sequence[tuple[Call, ToolResult]]


class Turn(NamedTuple):
    """A reply's calls, and the writer of their answers. `cut_by` is the stop reason if the reply is unfinished."""

    calls: list[Call]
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


def _calls(items: Sequence[Any], id_key: str, arguments_key: str) -> list[Call]:
    return [Call(_get(item, id_key), _name(item), _get(item, arguments_key), item) for item in items]


def _cut(reason: Any, finished: tuple[str, ...]) -> str | None:
    reason = getattr(reason, "value", reason)
    return None if not reason or reason in finished else str(reason)


def read_reply(reply: Any) -> Turn:
    """Tell the provider by the reply's shape, and read its calls."""
    if isinstance(reply, list | tuple):
        return _read_items(reply, None)
    if (choices := _get(reply, "choices")) is not None:
        return read_reply(choices[0]) if choices else _NO_CALLS
    if _get(reply, "candidates", "prompt_feedback", "promptFeedback") is not None:
        candidate = (_get(reply, "candidates") or [None])[0]
        return _read_gemini(_get(_get(candidate, "content"), "parts") or [], candidate)
    if _get(reply, "delta") is not None:
        raise ReplyError("That is one chunk of a stream. Give respond() the whole reply that the stream adds up to.")
    if _get(reply, "error") is not None and _get(reply, "output") is None:
        raise ReplyError(f"That is the provider's error, not a reply: {str(_get(reply, 'error'))[:500]}")
    if (output := _get(reply, "output")) is not None and not isinstance(output, str):
        is_list = isinstance(output, list | tuple)
        return _read_items(output if is_list else _get(_get(output, "message"), "content") or [], reply)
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


def _read_chat(message: Any, reply: Any) -> Turn:
    """OpenAI's Chat Completions, and Ollama, whose calls have no type and whose arguments are not text."""
    calls = []
    for item in _get(message, "tool_calls") or ():
        function = _get(item, "function", "custom")
        if function is None:
            raise ReplyError("These tool calls are in no provider's format. For a framework's, use export() instead.")
        calls.append(Call(_get(item, "id"), _name(function), _get(function, "arguments"), item))
    is_ollama = _get(reply, "done") is not None or any(
        _get(call.source, "type") is None and (call.id is None or isinstance(call.arguments, Mapping)) for call in calls
    )
    reason = _get(reply, "finish_reason", "done_reason")  # compatible servers have many words for a normal end
    cut_by = reason if reason in ("length", "model_length", "max_tokens", "content_filter", "error", "abort") else None
    return Turn(calls, _write_ollama if is_ollama else _write_chat, cut_by)


def _read_gemini(parts: Sequence[Any], candidate: Any) -> Turn:
    found = [call for part in parts if (call := _get(part, "function_call", "functionCall")) is not None]
    cut_by = _cut(_get(candidate, "finish_reason", "finishReason"), ("STOP", "FINISH_REASON_UNSPECIFIED"))
    if any(_get(call, "will_continue", "willContinue", "partial_args", "partialArgs") for call in found):
        cut_by = "it is part of a stream"
    return Turn(_calls(found, "id", "args"), _write_gemini, cut_by)


def _read_items(items: Sequence[Any], reply: Any) -> Turn:
    """Anthropic's and Bedrock's blocks, Responses' items or Gemini's parts. The provider runs its own tools' calls."""
    cut_by = _cut(_get(reply, "stop_reason", "stopReason"), ("tool_use", "end_turn", "stop_sequence", "pause_turn"))
    if found := [item for item in items if _get(item, "type") == "tool_use"]:
        if _get(reply, "usage") is not None and _get(reply, "stop_reason") is None:
            cut_by = "its stream did not end"  # the SDK drops an unfinished field, so such a call can look whole
        return Turn(_calls(found, "id", "input"), _write_anthropic, cut_by)
    if found := [item for item in items if _get(item, "type") == "function_call"]:
        states = (_cut(_get(holder, "status"), ("completed",)) for holder in (reply, *found))
        return Turn(_calls(found, "call_id", "arguments"), _write_responses, next(filter(None, states), None))
    if found := [use for item in items if (use := _get(item, "toolUse")) and _get(use, "type") != "server_tool_use"]:
        return Turn(_calls(found, "toolUseId", "input"), _write_bedrock, cut_by)
    if reply is None and any(_get(item, "function") is not None for item in items):
        return _read_chat({"tool_calls": items}, None)
    if reply is None and any(map(_holds_calls_elsewhere, items)):
        raise ReplyError("That is a list of messages, choices or calls. Give respond() the one reply that has them.")
    return _read_gemini(items, reply)


def _holds_calls_elsewhere(item: Any) -> bool:
    """Taken for a block, it would pass for a reply without calls, and the caller's loop would end in silence."""
    try:
        return bool(_get(item, "type") == "tool_call" or _get(item, "tool_calls", "delta") or read_reply(item).calls)
    except ReplyError:
        return False


_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def _shown(result: ToolResult, formats: Sequence[str] = _PICTURES) -> tuple[str, Sequence[Image]]:
    """The images that the provider takes, and a text that owns up to any others."""
    if not result.images:
        return result.text, ()
    images = [image for image in result.images if image.mime_type in formats]
    left_out = len(result.images) - len(images)
    return result.text + (f"\n[{left_out} of the images cannot be shown here]" if left_out else ""), images


def data_url(image: Image) -> str:
    """An image as OpenAI takes it."""
    return f"data:{image.mime_type};base64,{image.base64}"


def _write_chat(answers: Answers) -> list[Json]:
    return [{"role": "tool", "tool_call_id": call.id, "content": _shown(result, ())[0]} for call, result in answers]


def _write_ollama(answers: Answers) -> list[Json]:
    messages = []
    for call, result in answers:
        text, images = _shown(result)
        message: Json = {"role": "tool", "tool_name": call.name, "content": text}
        if call.id:
            message["tool_call_id"] = call.id
        messages.append(message | {"images": [image.base64 for image in images]} if images else message)
    return messages


def _write_responses(answers: Answers) -> list[Json]:
    items = []
    for call, result in answers:
        text, images = _shown(result)
        item: Json = {"type": "function_call_output", "call_id": call.id, "output": text}
        if images:
            pictures = [{"type": "input_image", "image_url": data_url(image)} for image in images]
            item["output"] = [{"type": "input_text", "text": text}, *pictures]
        if program := _get(_get(call.source, "caller"), "caller_id"):
            item["caller"] = {"type": "program", "caller_id": program}
        items.append(item)
    return items


def _write_anthropic(answers: Answers) -> list[Json]:
    blocks = []
    for call, result in answers:
        text, images = _shown(result)
        block: Json = {"type": "tool_result", "tool_use_id": call.id, "content": text}
        if images:
            block["content"] = [{"type": "text", "text": text}] * bool(text.strip()) + [
                {"type": "image", "source": {"type": "base64", "media_type": image.mime_type, "data": image.base64}}
                for image in images
            ]
        blocks.append(block if result.ok else block | {"is_error": True})
    return [{"role": "user", "content": blocks}]


def _write_gemini(answers: Answers) -> list[Json]:
    parts = []
    for call, result in answers:
        text, images = _shown(result, ("image/png", "image/jpeg", "image/webp"))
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
        text, images = _shown(result)
        content: list[Json] = [{"text": text if text.strip() else f'"{text}"'}]  # it refuses blank text
        content += [{"image": {"format": i.mime_type[6:], "source": {"bytes": i.data}}} for i in images]
        answer = {"toolUseId": call.id, "content": content}
        blocks.append({"toolResult": answer if result.ok else answer | {"status": "error"}})
    return [{"role": "user", "content": blocks}]


_NO_CALLS = Turn([], _write_chat)
