"""The messages of a run, kept free of secrets."""

from collections.abc import Collection, Iterable
from typing import Any

from notebook_tools.agents.run import Message, Run
from notebook_tools.core.arguments import parse
from notebook_tools.core.errors import Refusal, ToolError
from notebook_tools.core.masking import mask_answer
from notebook_tools.core.results import ToolResult
from notebook_tools.interop.images import fitted

_KEYS = {"user": {"content"}, "assistant": {"content"}, "tool": {"content", "id", "name"}}
_CALL_KEYS = {"id", "name", "arguments"}
_MIN_LENGTH, _LENGTH_OF_AN_IMAGE = 300, 5_000
_CUT = "\n[shortened, since the conversation had outgrown your context]"


class Conversation:
    """Messages as a model is sent them. A message is never changed, only replaced, so lists of them can be shared.

    Args:
        names: The names of the tools. Any other name that the model calls may hold a secret, so it is masked.
    """

    def __init__(
        self, earlier: Iterable[Message] | Run | None, secrets: frozenset[str], names: Collection[str]
    ) -> None:
        self._secrets, self._names = secrets, names
        self.messages: list[Message] = []
        self._with_thinking: dict[int, list[Any]] = {}
        """The parts of the turns whose signed thinking holds a secret, which `messages` leaves out."""
        if earlier is not None:
            for message in earlier.messages if isinstance(earlier, Run) else earlier:
                self.add(_checked(message))

    def add(self, message: Message) -> None:
        self.messages.append(self._masked(message, len(self.messages)) if self._secrets else message)

    def add_result(self, call: dict[str, Any], result: ToolResult, note: str = "") -> None:
        """Add the result of a tool call. Providers reject a conversation in which a call has no result."""
        text, images = fitted(result) if result.images else (result.text, [])
        message = {
            "role": "tool",
            "id": call["id"],
            "name": call["name"],
            "content": f"{text}\n[{note}]" if note else text,
        }
        if result.error:
            message["error"] = result.error.code
        if images:
            message["images"] = [{"mime_type": image.mime_type, "base64": image.base64} for image in images]
        self.add(message)

    def for_model(self) -> list[Message]:
        """The messages to send. Signed thinking is restored unmasked, since masking would break its signature."""
        messages = self.messages.copy()
        for place, parts in self._with_thinking.items():
            messages[place] = messages[place] | {"native": messages[place]["native"] | {"parts": parts}}
        return messages

    def shorten(self) -> int:
        """Cut long tool results, oldest first, until half their total length is gone. Returns how many were cut."""
        sizes = {
            place: len(message["content"]) + _LENGTH_OF_AN_IMAGE * len(message.get("images", ()))
            for place, message in enumerate(self.messages)
            if message["role"] == "tool" and (len(message["content"]) > 2 * _MIN_LENGTH or message.get("images"))
        }
        excess, count = sum(sizes.values()) // 2, 0
        for place, size in sizes.items():
            if excess > 0:
                message = {key: value for key, value in self.messages[place].items() if key != "images"}
                self.messages[place] = message | {
                    "content": message["content"][: max(size - excess, _MIN_LENGTH)] + _CUT
                }
                excess, count = excess - size + _MIN_LENGTH, count + 1
        return count

    def conceal(self, secrets: frozenset[str]) -> None:
        """Mask these secrets from now on, and in the messages so far."""
        self._secrets = secrets
        self.messages = [self._masked(message, place) for place, message in enumerate(self.for_model())]

    def _masked(self, message: Message, place: int) -> Message:
        """Mask the written parts of a message but not its structure, so that a secret "user" leaves the roles alone."""
        masked = self._with_masked(message, "content", "name")
        if "tool_calls" in message:
            masked["tool_calls"] = [self._with_masked(call, "name", "arguments") for call in message["tool_calls"]]
        if "native" in message:
            sent, kept = [], []
            for part in message["native"]["parts"]:
                clean = self._with_masked(part, "content", "args", "tool_name", "provider_details")
                is_signed = part.get("part_kind") == "thinking" and clean != part and part.get("signature")
                sent.append(part if is_signed else clean)
                if not is_signed:
                    kept.append(clean)
            masked["native"] = message["native"] | {"parts": kept}
            if len(kept) < len(sent):
                self._with_thinking[place] = sent
        return masked

    def _with_masked(self, record: dict[str, Any], *keys: str) -> dict[str, Any]:
        masked = dict(record)
        for key in keys:
            value = record.get(key)
            if type(value) is not str:
                if value is not None:
                    masked[key] = mask_answer(value, self._secrets)
            elif not key.endswith("name") or value not in self._names:
                masked[key] = mask_answer(value, self._secrets)
        return masked


def read_arguments(sent: Any) -> Any:
    """A call's arguments as a dict, or as they were sent if they are not one."""
    try:
        return sent if type(sent) is dict else parse(sent)
    except Refusal:
        return sent


def _is_message(message: dict[str, Any]) -> bool:
    needed, calls = _KEYS.get(str(message.get("role"))), message.get("tool_calls", [])
    if not needed or not all(isinstance(message.get(key), str) for key in needed):
        return False
    return isinstance(calls, list) and all(isinstance(call, dict) and call.keys() >= _CALL_KEYS for call in calls)


def _checked(message: object) -> Message:
    if not (isinstance(message, dict) and _is_message(message)):
        raise ToolError(
            'messages takes the `messages` of an earlier run, or dicts such as {"role": "user", "content": "..."} '
            'with the role "user" or "assistant". Standing instructions go in the agent\'s mission.'
        )
    return message
