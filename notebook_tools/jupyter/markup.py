"""HTML helpers and the style sheet that a run's timeline and an evaluation's table share."""

import csv
import io
import re
import threading
from html import escape
from pathlib import Path

from notebook_tools.core.run_position import running_shell

_SHORT = 240
_LONGEST = 50_000
_is_a_remark = re.compile(r"\[(\d+ of \d+ .*|no rows)\]").fullmatch

REPORT_STYLE = f"<style>{(Path(__file__).parent / 'static' / 'report.css').read_text('utf-8').strip()}</style>"
"""The style sheet. An untrusted notebook drops it, so the JupyterLab extension has a copy; neither is essential."""


def running_cell() -> int | None:
    """The execution count, which identifies the running cell; None outside a kernel or off its main thread."""
    shell = running_shell()
    is_here = hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread()
    return int(shell.execution_count) if shell and is_here else None


def whole(text: str, *, code: bool = False) -> str:
    """Text as escaped HTML, cut only if it is very long. With `code`, it is monospaced."""
    text = text.encode(errors="replace").decode()
    text = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}… [{len(text):,} characters in all]"
    # JupyterLab would typeset what stands between two dollar signs.
    classes = "nbt-text nbt-mono" if code else "nbt-text"
    return f'<span class="{classes} mathjax_ignore tex2jax_ignore">{escape(text)}</span>'


def folded(value: object, *, code: bool = False) -> str:
    """As `whole`, but long text shows its start, and opens on a click."""
    text = str(value)
    start = "\n".join(text[:_SHORT].split("\n")[:4])
    if start == text:
        return whole(text, code=code)
    return f"<details><summary>{whole(start + '…', code=code)}</summary>{whole(text, code=code)}</details>"


def table_html(text: str) -> str:
    """An HTML table from the text that a model is given for one: CSV, and then remarks in brackets."""
    lines = text.split("\n")
    end = next((place for place, line in enumerate(lines) if _is_a_remark(line)), len(lines))
    head, *rows = list(csv.reader(io.StringIO("\n".join(lines[:end])))) or [[]]
    cells = [f"<th>{whole(name)}</th>" for name in head], *([f"<td>{whole(cell)}</td>" for cell in row] for row in rows)
    body = "".join(f"<tr>{''.join(row)}</tr>" for row in cells)
    return f'<div class="nbt-frame"><table><tbody>{body}</tbody></table></div>{whole(" ".join(lines[end:]))}'
