"""`notebook-tools chat`: a conversation, in a terminal, with a model that has the published tools."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from notebook_tools.agents import Agent
from notebook_tools.agents.available import HOW_TO_GET_ONE, available_models, free_choice
from notebook_tools.agents.chat import Chat
from notebook_tools.agents.evaluation import kept
from notebook_tools.cli.common import act_as_asked, add_identity_options, add_registry_option, note, stdout_to_stderr
from notebook_tools.cli.selection import chosen_tools, registry_file
from notebook_tools.cli.watching import TerminalWatcher
from notebook_tools.core.errors import ToolError
from notebook_tools.packages.running import declared_agent

_COMMANDS = "/again asks the last question again, /keep [TEXT] keeps it as a test, /new starts over, /quit ends."


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument("names", metavar="NAME", nargs="*", help="the tools (default: all)")
    parser.add_argument("--agent", metavar="ID", help="a declared agent, in place of tools")
    parser.add_argument("--model", metavar="M", help="PROVIDER:NAME (default: NOTEBOOK_TOOLS_MODEL, else a local one)")
    add_identity_options(parser)
    add_registry_option(parser)


def run(args: argparse.Namespace) -> int:
    """Read questions from stdin, a line each. The model's text streams to stdout, and all else goes to stderr."""
    if args.agent and args.names:
        raise ToolError("Name either tools or an --agent.")
    act_as_asked(args)
    file, failed = registry_file(args.registry), False
    with ExitStack() as stack:
        answers = stack.enter_context(open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace"))
        stack.enter_context(stdout_to_stderr())
        if args.agent:
            agent = stack.enter_context(declared_agent(args.agent, args.model, file.path))
        else:
            agent = Agent("chat", args.model, chosen_tools(args.names, args.registry), root=file.root)
        chat = Chat(agent)
        chat.model = agent.model_name or _default_model(agent)
        note(f"{chat.model} has: {', '.join(agent.reachable()) or 'no tools'}. {_COMMANDS}")
        for line in _lines():
            try:
                _handle_line(chat, line, TerminalWatcher(answers))
            except ToolError as error:
                failed = True
                note(f"error: {error}")
    return int(failed and not sys.stdin.isatty())


def _default_model(agent: Agent) -> str:
    if not (groups := available_models(agent.root)):
        raise ToolError(HOW_TO_GET_ONE)
    if not (name := free_choice(groups)):
        raise ToolError(f"Choose a model with --model, such as {', '.join(names[-1] for names in groups.values())}.")
    return name


def _lines() -> Iterator[str]:
    with suppress(EOFError):
        while True:
            if sys.stdin.isatty():
                print("\nYou: ", end="", file=sys.stderr, flush=True)
            if (line := input().strip()) in ("/quit", "/exit"):
                return
            if line:
                yield line


def _handle_line(chat: Chat, line: str, watcher: TerminalWatcher) -> None:
    command, _, rest = line.partition(" ")
    if command == "/new":
        chat.questions.clear()
    elif command == "/keep":
        if not chat.questions:
            raise ToolError("Nothing has been asked yet.")
        row = kept.case_of_question(chat, chat.questions[-1]) | ({"answer": rest} if rest else {})
        row = kept.masked_case(row, list(chat.agent.reachable().values()))
        note(f"Kept in {kept.keep(chat.agent.root, row)}:\n{json.dumps(row, ensure_ascii=False)}")
    elif command == "/again" or not (command[0] == "/" and command[1:].isalpha()):
        run = chat.ask_again(watcher) if command == "/again" else chat.ask(line, watcher)
        if run.outcome != "done":
            raise ToolError(run.trace[-1]["problem"])
    else:
        raise ToolError(f"There is no command {command}. {_COMMANDS}")
