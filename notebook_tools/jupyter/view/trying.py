"""Running a tool from its card."""

import json
import logging
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.utils.capture import capture_output

from notebook_tools.core.context import Caller, call_secrets, calling_as
from notebook_tools.core.masking import mask, mask_record
from notebook_tools.core.results import MAX_TEXT
from notebook_tools.tools.tool import Tool, collector_of

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


def try_tool(tool: Tool, arguments: str, approved: Collection[str]) -> dict[str, Any]:
    """Invoke the tool as a model would. What it prints is caught, or it would be saved under some other cell.

    No cell is running that could prompt, so a guard's question goes back to the card. If the person approves, the
    card calls again with it in `approved`.
    """
    questions = []

    def gate(name: str, asked: dict[str, Any]) -> bool:
        questions.append(json.dumps([name, asked], sort_keys=True))
        return questions[-1] in approved

    with calling_as(Caller(gate=gate, attended=False)), capture_output() as captured, _logs_masked(tool):
        started = time.perf_counter()
        result = tool.invoke(arguments)
        seconds = time.perf_counter() - started
    error, printed = result.error, captured.stdout + captured.stderr
    return {
        "code": error and error.code,
        "text": result.text,
        "advice": result.advice,
        "question": next((question for question in questions if question not in approved), None),
        "fields": [{"path": _steps(path), "message": text} for path, text in (error.fields if error else {}).items()],
        "images": [f"data:{image.mime_type};base64,{image.base64}" for image in result.images],
        "printed": printed and mask(printed, collector_of(tool).all())[:MAX_TEXT],
        "seconds": seconds,
    }


@contextmanager
def _logs_masked(tool: Tool) -> Iterator[None]:
    """Handlers keep the stream that they were made with, so their output is not caught. It is saved with a cell."""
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
