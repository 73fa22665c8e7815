"""Asking whether a call may run: the caller's gate, else the person who is there. Anything but a yes is a no.

The sync and async ways in share each coroutine here. With `blocking`, it never suspends, and `loops.at_once` runs it.
"""

import builtins
import inspect
import json
import sys
import threading
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from notebook_tools.core.context import Caller, call_secrets, current_caller
from notebook_tools.core.errors import DomainError, Refusal, ToolError
from notebook_tools.core.loops import at_once, outside_loop, run_sync
from notebook_tools.core.masking import mask, mask_answer, mask_fields
from notebook_tools.core.plain_text import printable
from notebook_tools.core.secrets import secrets_in

if TYPE_CHECKING:
    from concurrent.futures import Future

_ANSWERS = {"y": "once", "yes": "once", "o": "once", "once": "once", "a": "always", "always": "always"}
_one_question_at_a_time = threading.Lock()

ask_with_buttons: "ContextVar[Callable[[str, bool], Future[str | None]] | None]" = ContextVar("buttons", default=None)
"""Asks the person in place of a prompt. It is given the question, and whether "always" is among the answers."""


class Consent(Protocol):
    """A stored "always" for one tool, which the person may or may not have given yet."""

    def is_given(self) -> bool: ...

    def give(self) -> None: ...


@dataclass(frozen=True, repr=False)
class Request:
    """A call that waits for approval.

    Attributes:
        arguments: The model's, in JSON form. Hidden arguments are never among them.
        fields: The tool's `redact_fields`.
        consent: Where "always" is kept, if it may be offered.
    """

    tool: str
    arguments: Mapping[str, Any]
    reason: str
    secrets: Collection[str] = ()
    fields: Collection[str] = ()
    consent: Consent | None = None


@dataclass(frozen=True)
class Decision:
    """The answer to a request. `by` is "gate", "person", "consent" or "nobody"; `note` is for the author alone."""

    approved: bool
    by: str
    note: str = ""


async def seek_approval(request: Request, caller: Caller, *, blocking: bool) -> None:
    """Return if the call is approved, and otherwise raise the refusal."""
    redacted = secrets_in("", dict(request.arguments), fields=request.fields, guess=False)
    request = replace(request, reason=mask(request.reason, redacted))
    if caller.relay is not None:
        return caller.relay(request)
    if caller.gate is not None:
        decision = await _ask_gate(caller.gate, request, blocking)
    elif request.consent is not None and request.consent.is_given():
        decision = Decision(True, "consent")
    else:
        decision = await _ask_person(request, caller, blocking)
    if caller.witness is not None:
        caller.witness(request, decision)
    if not decision.approved:
        outcome = "nobody is there to ask" if decision.by == "nobody" else "it was refused"
        message = mask(f"This call needs approval, and {outcome}. It did not run. {request.reason}", request.secrets)
        raise Refusal("DENIED", message, f"{message} {decision.note}" if decision.note else "")


def require_approval(tool: str, arguments: Mapping[str, Any], reason: str) -> None:
    """Ask from inside a running tool, on any thread. Raises a `DomainError` with the code `DENIED` unless approved.

    The wait counts against the tool's timeout. Where the arguments alone decide, define `approval_reason` instead.
    """
    caller = current_caller()
    secrets = [*caller.secrets, *call_secrets.get()]
    try:
        at_once(seek_approval(Request(tool, arguments, reason, secrets), caller, blocking=True))
    except Refusal as refusal:
        raise DomainError(refusal.code, refusal.message) from None


async def _ask_gate(callback: Callable[..., Any], request: Request, blocking: bool) -> Decision:
    arguments = mask_answer(deepcopy(dict(request.arguments)), request.secrets)  # it cannot change what runs
    try:
        answer = outside_loop(callback, request.tool, arguments) if blocking else callback(request.tool, arguments)
        if inspect.isawaitable(answer):
            answer = run_sync(_awaited(answer)) if blocking else await answer
        if answer in (True, False):  # not by truth, or the answer "no" would approve
            return Decision(bool(answer), "gate")
        return Decision(False, "gate", f"The approval callback gave a {type(answer).__name__}. Return True or False.")
    except (Exception, SystemExit) as error:
        note = f"The approval callback raised {type(error).__name__}: {error}"
        return Decision(False, "gate", mask(note, request.secrets))


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


async def _ask_person(request: Request, caller: Caller, blocking: bool) -> Decision:
    nobody = Decision(False, "nobody", "Run it in a notebook or a terminal, or give an ApprovalGate in the hooks.")
    if not caller.attended:
        return nobody
    if (ask := ask_with_buttons.get()) is not None:
        import asyncio

        asked = _question(request, caller), request.consent is not None
        click = outside_loop(ask, *asked) if blocking else ask(*asked)
        typed = click.result() if blocking else await asyncio.wrap_future(click)
    else:
        choices = "[y] once, [a] always, [n] refuse" if request.consent else "[y] once, [n] refuse"
        with _one_question_at_a_time:
            typed = _read_line(_question(request, caller), f"Allow it? {choices}: ")
    if typed is None:
        return nobody
    answer = _ANSWERS.get(typed.strip().lower())
    if answer != "always" or request.consent is None:
        return Decision(answer == "once", "person")
    try:
        request.consent.give()
    except ToolError as error:
        return Decision(True, "person", f'"Always" was not kept. {error}')
    return Decision(True, "person", "always")


def _question(request: Request, caller: Caller) -> str:
    """The text that asks for approval. It shows the whole of each argument, with control characters escaped."""
    who = f"The agent {caller.name!r} wants to call" if caller.name else "Approval is needed to call"
    lines = [f"{who} {request.tool}. {mask(request.reason, request.secrets)}"]
    arguments = dict(request.arguments)
    secrets = [*request.secrets, *secrets_in("", arguments, fields=request.fields, guess=False)]
    for name, value in mask_answer(mask_fields(arguments, request.fields), secrets).items():
        if isinstance(value, str) and "\n" in value:
            lines += [f"  {name}:", *(f"    | {line}" for line in value.split("\n"))]
        else:
            lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False, default=str)}")
    return "\n".join(map(printable, lines))


def _read_line(question: str, prompt: str) -> str | None:
    """What the person types, or None if there is no person."""
    try:
        if "ipykernel" in getattr(builtins.input, "__module__", ""):  # it is so only while a cell runs
            return input(f"{question}\n{prompt}")
        if sys.stdin.isatty() and sys.stderr.isatty():
            print(f"{question}\n{prompt}", end="", file=sys.stderr, flush=True)
            return input()
    except (NotImplementedError, EOFError, OSError, ValueError, AttributeError):  # no input here, or no streams
        pass
    return None
