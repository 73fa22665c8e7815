"""What a run's timeline and an evaluation's table share: their style, how they show text, and where."""

import re
import threading
from html import escape

from notebook_tools.core.moments import running_shell

_SHORT = 240
_LONGEST = 10_000

_CSS = """
.nbt-report { --ink: var(--jp-ui-font-color1, #212121); --tone: color-mix(in srgb, var(--ink) 45%, transparent);
  --line: color-mix(in srgb, var(--ink) 14%, transparent); color: var(--ink); max-width: 60rem; width: 100%;
  font: var(--jp-ui-font-size1, 13px) / 1.5 var(--jp-ui-font-family, system-ui, sans-serif); }
.nbt-report .nbt-is-good { --tone: var(--jp-success-color1, #388e3c); }
.nbt-report .nbt-is-bad { --tone: var(--jp-error-color1, #d32f2f); }
.nbt-report .nbt-is-wait { --tone: var(--jp-warn-color1, #f57c00); }
.nbt-report .nbt-is-model { --tone: var(--jp-brand-color1, #1976d2); }
.nbt-head { display: flex; flex-wrap: wrap; align-items: baseline; gap: 2px 8px; padding: 4px 0; }
.nbt-aside, .nbt-timing, .nbt-step-label { color: color-mix(in srgb, var(--ink) 68%, transparent); }
.nbt-mark { padding: 0 7px; border-radius: 9px; white-space: nowrap; font-size: .92em;
  color: color-mix(in srgb, var(--tone) 70%, var(--ink));
  background: color-mix(in srgb, var(--tone) 15%, transparent); }
.nbt-steps { container-type: inline-size; }
.nbt-step { display: grid; grid-template-columns: 4.2em minmax(0, 1fr) 7em; gap: 0 10px; padding: 4px 0 4px 8px;
  border-left: 3px solid var(--tone); margin-bottom: 2px; }
@container (width < 420px) { .nbt-step { grid-template-columns: minmax(0, 1fr) 5em; }
  .nbt-step-label { grid-column: 1 / -1; } }
.nbt-text { white-space: pre-wrap; overflow-wrap: anywhere; }
.nbt-report summary { cursor: pointer; }
.nbt-report details[open] > summary > .nbt-text { display: none; }
.nbt-report details > .nbt-text { display: block; max-height: 24em; overflow: auto; }
.nbt-text.nbt-mono { font: .93em / 1.5 var(--jp-code-font-family, ui-monospace, monospace); }
.nbt-returned { display: grid; grid-template-columns: 1.2em minmax(0, 1fr); }
.nbt-returned::before { content: "→"; color: var(--tone); }
.nbt-difference { color: color-mix(in srgb, var(--tone) 70%, var(--ink)); }
.nbt-timing { text-align: right; font-size: .92em; font-variant-numeric: tabular-nums; white-space: nowrap; }
.nbt-track { height: 4px; background: var(--line); overflow: hidden; }
.nbt-track > div { height: 4px; min-width: 2px; background: var(--tone); }
.nbt-report table.nbt-cases { width: 100%; margin: 0; table-layout: auto; border-collapse: collapse; font-size: 1em; }
.nbt-report table.nbt-cases tr { background: none; }
.nbt-report table.nbt-cases :is(th, td) { text-align: left; vertical-align: top; padding: 3px 8px;
  border-bottom: 1px solid var(--line); }
.nbt-report table.nbt-cases th:last-child { text-align: right; }
"""

REPORT_STYLE = "<style>" + re.sub(r"\n *", " ", _CSS) + "</style>"


def running_cell() -> int | None:
    """A number for the cell that a kernel is running; None outside a kernel, or on any thread but its own."""
    shell = running_shell()
    is_here = hasattr(shell, "kernel") and threading.current_thread() is threading.main_thread()
    return int(shell.execution_count) if shell and is_here else None


def folded(value: object, *, code: bool = False) -> str:
    """Text, escaped. Long text shows its start, and opens on a click."""
    text = str(value).encode(errors="replace").decode()
    # JupyterLab would typeset what stands between two dollar signs.
    classes = f"nbt-text{' nbt-mono' * code} mathjax_ignore tex2jax_ignore"
    start = "\n".join(text[:_SHORT].split("\n")[:4])
    if start == text:
        return f'<span class="{classes}">{escape(text)}</span>'
    whole = text if len(text) <= _LONGEST else f"{text[:_LONGEST]}… [{len(text):,} characters in all]"
    return (
        f'<details><summary><span class="{classes}">{escape(start)}…</span></summary>'
        f'<span class="{classes}">{escape(whole)}</span></details>'
    )
