"""`notebook-tools run`."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from notebook_tools.agents import AgentError
from notebook_tools.agents.run import Run
from notebook_tools.cli.common import (
    add_json_option,
    add_registry_option,
    print_json,
    print_text,
    stdout_to_stderr,
)
from notebook_tools.cli.selection import registry_file
from notebook_tools.cli.watching import TerminalWatcher
from notebook_tools.core.errors import ToolError
from notebook_tools.packages.running import declared_agent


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
            result = agent.run_sync(args.request, live=TerminalWatcher())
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


@contextmanager
def _logs_shown() -> Iterator[None]:
    """Within the block, print to stderr what the tools log through `ctx.logger`."""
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
