"""`notebook-tools run`."""

import argparse
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from notebook_tools.agents import AgentError
from notebook_tools.agents.run import Run
from notebook_tools.cli.common import (
    add_json_option,
    add_registry_option,
    note,
    print_json,
    print_text,
    stdout_to_stderr,
)
from notebook_tools.cli.selection import registry_file
from notebook_tools.core.errors import ToolError
from notebook_tools.packages.running import declared_agent
from notebook_tools.packages.summary import printable
from notebook_tools.store.traces import Event

_LONGEST_LINE = 200


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("agent", metavar="AGENT", help="the id of an agent of the project or of an installed package")
    parser.add_argument("request", metavar="REQUEST", help="what to ask of it")
    parser.add_argument("--model", metavar="M", help="PROVIDER:NAME (default: the agent's, else NOTEBOOK_TOOLS_MODEL)")
    add_registry_option(parser)
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print the agent's answer. Its calls, their logs and the questions for the person go to stderr."""
    if not args.request.strip():
        raise ToolError("The request is empty. Say what the agent should do.")
    registry = registry_file(args.registry).path
    with stdout_to_stderr(), _logs_shown(), declared_agent(args.agent, args.model, registry) as agent:
        if not agent.model_name:
            raise ToolError(
                "No model is chosen. Add --model PROVIDER:NAME, set NOTEBOOK_TOOLS_MODEL, "
                "or give the agent a `model` under [agents.defaults]."
            )
        try:
            result = agent.run_sync(args.request, live=_Progress())
        except AgentError as error:
            result = error.run
    if args.json:
        print_json(_as_json(result))
    elif result.output:
        print_text(result.output)
    if result.outcome == "step_limit":
        raise ToolError(
            f"The agent had not answered after {agent.max_steps} steps, which is all its `autonomy` allows."
        )
    if result.outcome != "done":
        raise ToolError(result.trace[-1]["problem"])
    return 0


class _Progress:
    """Prints each call and each result, once, as the run goes on."""

    def __init__(self) -> None:
        self._seen = 0

    def __call__(self, events_so_far: Callable[[], list[Event]]) -> None:
        events = events_so_far()
        for event in events[self._seen :]:
            if event["event"] == "tool_call":
                _brief(f"> {event['tool']} {json.dumps(event['arguments'], ensure_ascii=False, default=str)}")
            elif event["event"] == "notice":
                _brief(event["text"])
            elif event["event"] == "tool_result":
                _brief(f"< {event['tool']}: {event['result']}")
                if event["note"] and event["error"] != "DENIED":  # a denial's advice is about Python's hooks
                    note("\n".join(map(printable, event["note"].splitlines())))
        self._seen = len(events)


def _brief(text: str) -> None:
    line = printable(" ".join(text[: 2 * _LONGEST_LINE].split()))
    note(line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 3] + "...")


@contextmanager
def _logs_shown() -> Iterator[None]:
    """What the tools say through `ctx.logger`."""
    logger, handler = logging.getLogger("notebook_tools"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("  %(name)s: %(message)s"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _as_json(result: Run) -> dict[str, Any]:
    arguments, calls = {}, []
    for event in result.trace:
        if event["event"] == "tool_call":
            arguments[event["call"]] = event["arguments"]
        elif event["event"] == "tool_result":
            calls.append({key: event[key] for key in ("tool", "result", "error")})
            calls[-1]["arguments"] = arguments[event["call"]]
    return {"outcome": result.outcome, "output": result.output, "steps": result.trace[-1]["steps"], "calls": calls}
