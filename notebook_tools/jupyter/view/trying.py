"""Running a tool from its card."""

import io
import json
import logging
import re
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

from IPython.utils.capture import capture_output

from notebook_tools.core.context import Caller, call_secrets, calling_as
from notebook_tools.core.identity import Claims, acting_as, current_identity
from notebook_tools.core.masking import mask, mask_record
from notebook_tools.core.results import MAX_TEXT, ToolResult
from notebook_tools.tools.tool import Tool, collector_of

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


def try_tool(
    tool: Tool, arguments: str, approved: Collection[str], claims: Mapping[str, str]
) -> tuple[dict[str, Any], ToolResult, Claims]:
    """Invoke the tool as a model would. Returns what the card shows, the result, and the claims that it ran with.

    What the tool prints is caught, or it would be saved under some other cell. No cell is running that could prompt,
    so a request for approval goes back to the card, which calls again with that request in `approved` if the person
    agrees. `claims` describe the person to act as, and override those from `act_as`.
    """
    questions = []

    def gate(name: str, asked: dict[str, Any]) -> bool:
        questions.append(json.dumps([name, asked], sort_keys=True))
        return questions[-1] in approved

    person: dict[str, Any] = {
        "sub": None,
        **current_identity(),
        **{name: text for name, text in claims.items() if text},
    }
    caller = Caller(gate=gate, attended=False)
    with calling_as(caller), acting_as(**person), caught_output() as caught, _logs_masked(tool):
        started = time.perf_counter()
        result = tool.invoke(arguments)
        seconds = time.perf_counter() - started
    error, printed = result.error, "".join(caught)
    shown = {
        "code": error and error.code,
        "text": result.text,
        "advice": result.advice,
        "traceback": error.traceback if error else "",
        "question": next((question for question in questions if question not in approved), None),
        "fields": [{"path": _steps(path), "message": text} for path, text in (error.fields if error else {}).items()],
        "images": [image.data_url for image in result.images],
        "printed": printed and mask(printed, collector_of(tool).all())[:MAX_TEXT],
        "seconds": seconds,
    }
    return shown, result, person


class _CapturingStream(io.TextIOBase):
    """Collects what is written. After `release` it forwards instead, since a log handler may have kept this stream."""

    def __init__(self, stream: TextIO, caught: list[str]) -> None:
        self.stream, self.take = stream, caught.append

    def write(self, text: str) -> int:
        self.take(text)
        return len(text)

    def flush(self) -> None:
        self.stream.flush()

    def release(self) -> None:
        self.take = self.stream.write  # type: ignore[assignment]


@contextmanager
def caught_output() -> Iterator[list[str]]:
    """Collects what the block prints, and drops what it displays."""
    caught: list[str] = []
    out, errors = _CapturingStream(sys.stdout, caught), _CapturingStream(sys.stderr, caught)
    try:
        with capture_output(stdout=False, stderr=False), redirect_stdout(out), redirect_stderr(errors):
            yield caught
    finally:
        out.release()
        errors.release()


@contextmanager
def _logs_masked(tool: Tool) -> Iterator[None]:
    """Mask secrets in log records. Existing handlers bypass `caught_output`, and their output is saved with a cell."""
    make, secrets = logging.getLogRecordFactory(), collector_of(tool).all()
    logging.setLogRecordFactory(
        lambda *args, **named: mask_record(make(*args, **named), [*secrets, *call_secrets.get()])
    )
    try:
        yield
    finally:
        logging.setLogRecordFactory(make)


def _steps(path: str) -> list[str | int]:
    """`items[0].name` as `["items", 0, "name"]`."""
    return [int(index) if index else key for index, key in _STEP.findall(path)]
