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
        cut_off: Why it ended before the model had finished, if it did.
        unfinished: Why it is of no use at all, such as a stream that broke off. The model is then asked again.
        usage: The tokens read and written, where the model counts them.
    """

    message: Message
    cut_off: str | None = None
    usage: dict[str, int] | None = None
    unfinished: str | None = None


class TooLong(Exception):
    """The conversation does not fit the model's context."""


class Model:
    """Answers the requests of a run."""

    name: str
    waits = True
    """Whether it needs an event loop."""
    secrets: Sequence[str] = ()
    """Its own credentials, which a provider's error may quote."""
    on_text: Callable[[str], object] | None = None
    """If it is set, it is given a reply's text so far, by a model that can stream."""

    async def reply(self, request: Request) -> Reply:
        raise NotImplementedError

    async def open(self) -> None:
        """Called before a run's first request, if it waits."""

    async def close(self) -> None:
        """Called after a run's last request, if it waits."""


def name_of(given: object, root: Path) -> str:
    """What to call a model, without loading it; empty if none is chosen."""
    if given is None or isinstance(given, str):
        return given or environment(root).get(MODEL_VARIABLE, "").strip()
    return given.name if isinstance(given, Model) else str(getattr(given, "model_id", type(given).__name__))
