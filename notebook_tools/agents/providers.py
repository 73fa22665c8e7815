"""Real models, through `pydantic_ai.direct`."""

import asyncio
import base64
import os
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from notebook_tools.agents.models import OLLAMA, Model, Reply, Request, TooLong, name_of
from notebook_tools.agents.run import Message
from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import require
from notebook_tools.interop.strict import with_plain_root
from notebook_tools.store.project import environment

require("pydantic_ai", "models")

from pydantic_ai import direct, exceptions, messages, models, tools  # noqa: E402

_DEFAULTS = {"OLLAMA_BASE_URL": OLLAMA}
_CUT_OFF = {
    "length": "it reached its token limit",
    "content_filter": "a content filter stopped it",
}
_UNFINISHED = {"incomplete": "its stream ended early", "interrupted": "it was stopped", "suspended": "it stayed paused"}
_MAX_PAUSES = 20
SILENCE = 120
"""The seconds that a streamed reply may go without new data before the request fails."""
_READ_LATER = ("GOOGLE_APPLICATION_CREDENTIALS",)  # a path, which Google's client looks up at its first request
_changing_environment = threading.Lock()
_left_open: WeakValueDictionary[int, models.Model] = WeakValueDictionary()


class ProviderModel(Model):
    """Wraps a pydantic-ai model. A model that is given by name is made for each run, and closed after it."""

    def __init__(self, given: object, root: Path) -> None:
        if not isinstance(given, str | models.Model):
            raise ToolError(
                f'model takes a name such as "anthropic:NAME", a pydantic-ai model or a ScriptedModel, '
                f"not a {type(given).__name__}."
            )
        self.name, self._is_ours = name_of(given, root), isinstance(given, str)
        settings = _DEFAULTS | {name: value for name, value in environment(root).items() if value}
        self.secrets = [value for name, value in settings.items() if name.endswith("_API_KEY") and len(value) >= 8]
        try:
            with _in_environment(settings):
                self.model = models.infer_model(given)
        except Exception as error:  # each provider has its own exception for a missing package, key or address
            raise ToolError(
                f"The model {self.name!r} cannot be used. {error}\n"
                'A name is "PROVIDER:MODEL". Its key and address come from the environment or the project\'s .env.'
            ) from None

    async def open(self) -> None:
        await self.model.__aenter__()

    async def close(self) -> None:
        """Drop the connections, which belong to this run's event loop.

        A model object that the author passed in is then entered again, and has a fresh client until its next run.
        """
        was_left_open = _left_open.pop(id(self.model), None) is not None
        for _ in range(2 if was_left_open else 1):
            await self.model.__aexit__(None, None, None)
        if not self._is_ours:
            await self.model.__aenter__()
            _left_open[id(self.model)] = self.model

    async def reply(self, request: Request) -> Reply:
        offered = [
            tools.ToolDefinition(
                name=tool["name"],
                description=tool["description"],
                parameters_json_schema=with_plain_root(tool["parameters"]),
                strict=False,
            )
            for tool in request["tools"]
        ]
        try:
            response, usage = await self._whole_turn(_history(request["messages"], request["mission"] or None), offered)
        except exceptions.ModelContextWindowExceededError as error:
            raise TooLong(str(error)) from None
        except (exceptions.ModelEmptyResponseError, exceptions.ModelInvalidResponseError) as error:
            return Reply({"role": "assistant", "content": ""}, unfinished=f"it could not be read ({error})")
        except (exceptions.ModelAPIError, TimeoutError) as error:
            raise ToolError(self._explained(error)) from None
        stop = str((response.provider_details or {}).get("finish_reason"))
        if stop == "model_context_window_exceeded":
            raise TooLong("its reply did not fit its context window")
        unfinished = _UNFINISHED.get(response.state) if response.finish_reason is None else None
        unfinished = f"it failed ({stop})" if response.finish_reason == "error" else unfinished
        return Reply(_message(response), _CUT_OFF.get(response.finish_reason or ""), usage, unfinished)

    def _explained(self, error: Exception) -> str:
        status, place = getattr(error, "status_code", None), self.model.base_url or "its provider"
        if isinstance(error, TimeoutError):
            return f"it was silent for {SILENCE} s. Ask again, or choose another model"
        if status in (401, 403):
            return f"its key was refused (HTTP {status}). Correct the provider's key, in the environment or in .env"
        if getattr(error, "phase", None) == "read":
            return "its reply broke off. Ask again"
        if status is None and "onnect" in str(error):
            return f"{place} cannot be reached. Check that its server is running, and its address"
        return {404: "there is no such model there. Check its name. "}.get(status or 0, "") + str(error)

    async def _response(
        self, history: list[messages.ModelMessage], parameters: models.ModelRequestParameters
    ) -> messages.ModelResponse:
        if self.on_text is None:
            return await direct.model_request(self.model, history, model_request_parameters=parameters)
        request = direct.model_request_stream(self.model, history, model_request_parameters=parameters)
        async with asyncio.timeout(SILENCE) as silence, request as stream:
            async for _ in stream:
                silence.reschedule(asyncio.get_running_loop().time() + SILENCE)
                self.on_text(stream.get().text or "")
            return stream.get()

    async def _whole_turn(
        self, history: list[messages.ModelMessage], offered: list[tools.ToolDefinition]
    ) -> tuple[messages.ModelResponse, dict[str, int]]:
        """Request one complete turn, and return it with its token usage.

        A provider may pause a turn until it is sent back, or run it in the background to be polled.
        """
        parameters, usage, pauses = models.ModelRequestParameters(function_tools=offered), Counter[str](), 0
        so_far: list[messages.ModelResponse] = []
        while True:
            response = await self._response([*history, *so_far], parameters)
            usage.update(input_tokens=response.usage.input_tokens, output_tokens=response.usage.output_tokens)
            if so_far and self.model.continuation_delay(so_far[0]) is None:
                response, pauses = replace(response, parts=[*so_far[0].parts, *response.parts]), pauses + 1
            if response.state != "suspended" or pauses == _MAX_PAUSES:
                return response, dict(usage)
            so_far = [response]
            await asyncio.sleep(self.model.continuation_delay(response) or 0)


@contextmanager
def _in_environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Add the missing `settings` to `os.environ` for the block. Providers read only that, when they are made."""
    with _changing_environment:
        added = {name: value for name, value in settings.items() if name not in os.environ}
        os.environ.update(added)
        try:
            yield
        finally:
            for name in added.keys() - set(_READ_LATER):
                del os.environ[name]


def _message(response: messages.ModelResponse) -> Message:
    """A response as a message. `native` keeps the provider's own form, since some need their reasoning back intact."""
    message: Message = {"role": "assistant", "content": response.text or ""}
    if calls := response.tool_calls:
        message["tool_calls"] = [{"id": c.tool_call_id, "name": _name(c), "arguments": c.args} for c in calls]
    message["native"] = messages.ModelMessagesTypeAdapter.dump_python([response], mode="json")[0]
    return message


def _name(call: messages.ToolCallPart) -> str:
    """The called name, with its namespace if it has one, so that it is not mistaken for a tool of the agent."""
    namespace = (call.provider_details or {}).get("namespace")
    return f"{namespace}.{call.tool_name}" if namespace else call.tool_name


def _history(conversation: Sequence[Message], mission: str | None) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = []
    for from_model, group in groupby(conversation, lambda message: message["role"] == "assistant"):
        if from_model:
            history += map(_response, group)
        else:
            history.append(messages.ModelRequest([_request_part(message) for message in group], instructions=mission))
    return history


def _response(message: Message) -> messages.ModelMessage:
    if "native" in message:
        return messages.ModelMessagesTypeAdapter.validate_python([message["native"]])[0]
    calls = [messages.ToolCallPart(c["name"], c["arguments"], c["id"]) for c in message.get("tool_calls", ())]
    return messages.ModelResponse([messages.TextPart(message["content"]), *calls] if message["content"] else calls)


def _request_part(message: Message) -> messages.ModelRequestPart:
    content: Any = message["content"]
    if message["role"] == "user":
        return messages.UserPromptPart(content)
    if images := message.get("images"):
        pictures = [messages.BinaryContent(base64.b64decode(i["base64"]), media_type=i["mime_type"]) for i in images]
        content = [content, *pictures]
    failed = bool(message.get("error"))
    return messages.ToolReturnPart(message["name"], content, message["id"], outcome="failed" if failed else "success")
