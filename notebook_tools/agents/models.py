"""What the loop needs of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from notebook_tools.agents.run import Message
from notebook_tools.store.project import environment

MODEL_VARIABLE = "NOTEBOOK_TOOLS_MODEL"
OLLAMA = "http://localhost:11434/v1"

Request = dict[str, Any]
"""`mission`, `messages` and `tools` (each a `name`, a `description` and `parameters`), as JSON data."""


@dataclass(slots=True)
class Reply:
    """A model's turn.

    Attributes:
        message: `role`, `content` and, if it calls tools, `tool_calls` (each an `id`, a `name` and `arguments`).
        cut_off: Why the reply ended before the model had finished, if it did.
        unfinished: Why the reply is unusable, such as a stream that broke off. The model is then asked again.
        usage: The tokens read and written, where the model counts them.
    """

    message: Message
    cut_off: str | None = None
    usage: dict[str, int] | None = None
    unfinished: str | None = None


class TooLong(Exception):
    """The conversation does not fit the model's context."""


class Model:
    """The interface that an agent's loop needs of a model. `ProviderModel` and `ScriptedModel` implement it."""

    name: str
    waits = True
    """Whether `reply` really awaits something, and so needs an event loop."""
    secrets: Sequence[str] = ()
    """The model's own credentials, which a provider's error may quote."""
    on_text: Callable[[str], object] | None = None
    """If set, a model that can stream calls this with the reply's text so far."""

    async def reply(self, request: Request) -> Reply:
        raise NotImplementedError

    async def open(self) -> None:
        """Called before a run's first request, if `waits` is true."""

    async def close(self) -> None:
        """Called after a run's last request, if `waits` is true."""


def name_of(given: object, root: Path) -> str:
    """The name of the model that an agent was given, without loading the model; empty if none is chosen."""
    if given is None or isinstance(given, str):
        return given or environment(root).get(MODEL_VARIABLE, "").strip()
    return given.name if isinstance(given, Model) else str(getattr(given, "model_id", type(given).__name__))
