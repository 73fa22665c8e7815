"""Durations, calls and runs as people read them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def call_text(tool: str, arguments: Any) -> str:
    """A call as text, such as `add(a=1, b=2)`. Non-dict arguments are shown as sent, and predicates as `...`."""
    if isinstance(arguments, dict):
        values = (json.dumps(value, ensure_ascii=False, default=lambda _: "...") for value in arguments.values())
        arguments = ", ".join(f"{name}={value}" for name, value in zip(arguments, values, strict=True))
    return tool if arguments is None else f"{tool}({arguments})"


def duration(seconds: float) -> str:
    """A duration as text, to three figures at most, in a suitable unit."""
    if seconds < 0.9995e-3:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def transcript(events: Sequence[Mapping[str, Any]]) -> str:
    """A run's trace as plain text."""
    lines = []
    for event in events:
        match event["event"]:
            case "run_start":
                lines.append(f"You: {event['prompt']}")
            case "model_turn" if event["text"]:
                lines.append(f"{events[0]['model']}: {event['text']}")
            case "tool_call":
                lines.append(f"> {call_text(event['tool'], event['arguments'])}")
            case "tool_result":
                lines.append(f"< {event['result']}")
            case "run_end" if event["problem"]:
                lines.append(event["problem"])
    return "\n".join(lines)
