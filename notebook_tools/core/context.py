"""Who is calling, and the context that a tool can ask for."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from notebook_tools.core.secrets import mask, mask_exception

if TYPE_CHECKING:
    import logging


@dataclass(frozen=True)
class Caller:
    """On whose behalf tools are being called. `name` is the agent's, or empty for a direct call."""

    name: str = ""
    is_super: bool = False


_DIRECT = Caller()
_caller: ContextVar[Caller] = ContextVar("caller", default=_DIRECT)
current_caller = _caller.get


@contextmanager
def calling_as(caller: Caller) -> Iterator[None]:
    """Make `caller` the one behind the calls in the block, in the tasks and threads that they start too."""
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)


class Ctx:
    """The context of a call. Annotate a parameter with it: the model never sees that parameter."""

    llm: None = None
    tools: None = None

    def __init__(self, secrets: Collection[str] = ()) -> None:
        self.agent = current_caller().name
        self._secrets = secrets

    @property
    def logger(self) -> "logging.Logger":
        """Reports as `notebook_tools.<agent>`, with this call's secrets masked."""
        import logging

        shared = logging.getLogger(f"notebook_tools.{self.agent or 'call'}")
        logger = logging.Logger(shared.name)  # one for each call, since a filter holds the call's secrets
        logger.parent = shared
        logger.addFilter(self._mask)
        return logger

    def _mask(self, record: "logging.LogRecord") -> bool:
        if self._secrets:
            record.msg, record.args = mask(record.getMessage(), self._secrets), ()
            if record.exc_info and record.exc_info[1]:
                mask_exception(record.exc_info[1], self._secrets)
        return True

    def __repr__(self) -> str:
        return f"Ctx(agent={self.agent!r})"
