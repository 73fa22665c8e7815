"""Running a tool from its card."""

import re
import time
from typing import Any

from IPython.utils.capture import capture_output

from notebook_tools.core.results import MAX_TEXT
from notebook_tools.core.secrets import mask
from notebook_tools.tools.tool import Tool

_STEP = re.compile(r"\[(\d+)\]|([^.\[]+)")


def try_tool(tool: Tool, arguments: str) -> dict[str, Any]:
    """Invoke the tool as a model would. What it prints is caught, or it would be saved under some other cell."""
    with capture_output() as captured:  # type: ignore[no-untyped-call]
        started = time.perf_counter()
        result = tool.invoke(arguments)
        seconds = time.perf_counter() - started
    error, printed = result.error, captured.stdout + captured.stderr
    return {
        "code": error and error.code,
        "text": result.text,
        "advice": error.advice if error else "",
        "fields": [{"path": _steps(path), "message": text} for path, text in (error.fields if error else {}).items()],
        "images": [f"data:{image.mime_type};base64,{image.base64}" for image in result.images],
        "printed": printed and mask(printed, tool.call_path.supplier.secrets(None))[:MAX_TEXT],
        "seconds": seconds,
    }


def _steps(path: str) -> list[str | int]:
    """`items[0].name` as `["items", 0, "name"]`."""
    return [int(index) if index else key for index, key in _STEP.findall(path)]
