"""Who is calling, and the context that a tool can ask for."""

import logging
import math
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from notebook_tools.core.masking import mask, mask_record

if TYPE_CHECKING:
    from notebook_tools.core.approval import Decision, Request
    from notebook_tools.core.unfinished import TimedCall


@dataclass(slots=True)
class Caller:
    """On whose behalf tools are being called, and who approves their calls. It is shared, so do not change it.

    Attributes:
        name: The agent's, or empty for a direct call.
        gate: `(name, arguments) -> bool`, sync or async. It is asked in place of the person.
        attended: Whether the person at this process's notebook or terminal may be asked. A server sets it to False.
        secrets: What must not be shown to whoever is asked.
        witness: Is told of each request for approval, and of the decision.
        approved: The call path, and the concern of its guard, that have just been approved.
        relay: In a worker, passes each request to the process that can ask, and raises its refusal.
        untimed: A call path whose timeout the caller keeps itself, so that the work runs to its end.
        timed_call: Is told of work that runs on past its timeout.
    """

    name: str = ""
    is_super: bool = False
    gate: Callable[[str, dict[str, Any]], Any] | None = None
    attended: bool = True
    secrets: Collection[str] = field(default=(), repr=False)
    witness: "Callable[[Request, Decision], None] | None" = None
    approved: tuple[object, str | None] | None = None
    relay: "Callable[[Request], None] | None" = None
    untimed: object = None
    timed_call: "TimedCall | None" = None


_DIRECT = Caller()
_caller: ContextVar[Caller] = ContextVar("caller", default=_DIRECT)
current_caller = _caller.get
call_secrets: ContextVar[Collection[str]] = ContextVar("call_secrets", default=())
"""The secrets of the call that is running."""


class Progress(NamedTuple):
    """How far a call has got."""

    done: float
    total: float | None = None
    message: str | None = None

    def __str__(self) -> str:
        count = f"{self.done:,.10g}" + ("" if self.total is None else f" of {self.total:,.10g}")
        return f"{count}: {self.message}" if self.message else count


progress_listener: ContextVar[Callable[[Progress], object] | None] = ContextVar("progress", default=None)
"""Is told of the progress of the calls made in this context, from whichever thread they run on."""
_BURST, _A_SECOND = 20, 10


class calling_as:
    """Make `caller` the one behind the calls in the block, in the tasks and threads that they start too."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def __enter__(self) -> None:
        self._token = _caller.set(self._caller)

    def __exit__(self, *_: object) -> None:
        _caller.reset(self._token)


class Ctx:
    """The context of a call. Annotate a parameter with it: the model never sees that parameter."""

    llm: None = None
    tools: None = None

    def __init__(self, secrets: Collection[str] = ()) -> None:
        self.agent = current_caller().name
        self._secrets, self._listener = secrets, progress_listener.get()
        self._allowed_at = -math.inf

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell whoever is waiting how far the call has got. In a fast loop, about ten reports a second get through."""
        if self._listener is None:
            return
        now = time.monotonic()
        if (now >= self._allowed_at or done == total) and math.isfinite(done):
            self._allowed_at = max(self._allowed_at, now - _BURST / _A_SECOND) + 1 / _A_SECOND
            whole = float(total) if total is not None and math.isfinite(total) else None
            self._listener(Progress(float(done), whole, message and mask(str(message), self._secrets)[:1000]))

    @property
    def logger(self) -> logging.Logger:
        """Reports as `notebook_tools.<agent>`, with this call's secrets masked."""
        shared = logging.getLogger(f"notebook_tools.{self.agent or 'call'}")
        logger = logging.Logger(shared.name)  # one for each call, since a filter holds the call's secrets
        logger.parent = shared
        logger.addFilter(lambda record: bool(mask_record(record, self._secrets)))
        return logger

    def __repr__(self) -> str:
        return f"Ctx(agent={self.agent!r})"
