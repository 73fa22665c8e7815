"""Test cases kept from a chat or a card: JSON Lines in `evals/`, where each line names its own tool or agent."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from notebook_tools.agents.agent import Agent
from notebook_tools.agents.chat import Chat, Question
from notebook_tools.agents.evaluation.cases import read_items
from notebook_tools.agents.evaluation.evaluator import Evaluator
from notebook_tools.agents.evaluation.expectations import succeeds
from notebook_tools.agents.evaluation.subjects import calls_of
from notebook_tools.agents.models import name_of
from notebook_tools.agents.redaction import Redactor
from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.core.identity import Claims, current_identity
from notebook_tools.core.results import ToolResult
from notebook_tools.core.secrets import secrets_in
from notebook_tools.store.atomic import locked, write_atomic
from notebook_tools.store.project import state_dir
from notebook_tools.tools.tool import Tool, collector_of

Row = dict[str, Any]

SUFFIX = ".kept.jsonl"
_OF_A_TOOL = ("tool", "input", "expected", "as")
_SUBJECT_OF_A_CHAT = ("tools", "model", "mission", "as")
_OF_A_CHAT = (*_SUBJECT_OF_A_CHAT, "earlier", "prompt", "expected", "answer")
_LONGEST_VALUE = 5_000


def case_of_call(tool: Tool, arguments: Any, result: ToolResult, person: Claims) -> Row:
    """A case for a call made from a card, expecting the same result. With a long result or images, only success."""
    row = {"tool": tool.name, "input": arguments} | _acting_as(person, [tool])
    is_short = result.ok and not result.images and len(json.dumps(result.value)) <= _LONGEST_VALUE
    if result.error:
        row["expected"] = result.error.code
    elif is_short:
        row["expected"] = result.value
    return row


def case_of_question(chat: Chat, question: Question) -> Row:
    """A case for a chat's question, with the questions before it, expecting the calls of its latest answer."""
    agent, run = chat.agent, question.answers[-1]
    earlier = [message["content"] for message in question.before if message["role"] == "user"]
    made = calls_of(run)
    calls = [{"tool": call.tool, "arguments": call.arguments} for call in made]
    for call, row in zip(made, calls, strict=True):
        if call.error and call.error != "DENIED":
            row["error"] = call.error
    results = [event["result"] for event in run.trace if event["event"] == "tool_result" and not event["error"]]
    answer = next((text for text in reversed(results) if 0 < len(text) <= 40 and text in run.output), "")
    start = run.trace[0]
    subject = {"tools": list(agent.reachable()), "model": start["model"], "mission": agent.mission, "earlier": earlier}
    subject |= _acting_as(current_identity(), agent.reachable().values())
    asked = {"prompt": start["prompt"], "expected": calls, "answer": answer}
    return {key: value for key, value in subject.items() if value} | asked


def _acting_as(person: Claims, tools: Iterable[Tool]) -> Row:
    used = {argument.caller for tool in tools for argument in tool.nonLlmKwargs}
    claims = {name: value for name, value in person.items() if name in used and value is not None}
    return {"as": claims} if claims else {}


def masked_case(row: Row, tools: list[Tool]) -> Row:
    """The case without these tools' secrets and redacted fields, or anything that looks like a key."""
    secrets = [text for tool in tools for text in collector_of(tool).all()]
    secrets += [*credentials_by_shape(json.dumps(row, ensure_ascii=False)), *secrets_in("", row)]
    hide = Redactor(secrets, frozenset(field.lower() for tool in tools for field in tool.redact_fields))
    hide.learn(row)
    return {key: value if key in ("tool", "tools") else hide(value) for key, value in row.items()}


def file_for(root: Path, row: Row) -> Path:
    """The file for a case, named after its tool or its agent's first tool."""
    name = row.get("tool") or next(iter(row.get("tools") or ()), "chat")
    return root / "evals" / (re.sub(r"[^\w-]", "_", str(name)) + SUFFIX)


def keep(root: Path, row: Row) -> Path:
    """Append a case to its file, unless it is there already. Returns the file."""
    path = file_for(root, _checked(row))
    row = {key: value for key, value in row.items() if (key, value) != ("answer", "")}
    path.parent.mkdir(exist_ok=True)
    with locked(path, state_dir(root)):
        if not path.exists() or row not in read_items(path, "cases", root):
            before = path.read_bytes().rstrip() + b"\n" if path.exists() else b""
            write_atomic(path, before + json.dumps(row, ensure_ascii=False).encode() + b"\n", state_dir(root))
    return path


def _checked(row: Any) -> Row:
    if not isinstance(row, dict) or not (isinstance(row.get("tool"), str) or isinstance(row.get("prompt"), str)):
        raise ToolError('A case is an object with a "tool" and its "input", or with a "prompt" and its "tools".')
    allowed = _OF_A_TOOL if "tool" in row else _OF_A_CHAT
    for key in row.keys() - set(allowed):
        raise ToolError(f"A case has no {key!r}.{did_you_mean(key, allowed)} It takes: {', '.join(allowed)}.")
    if not isinstance(row.get("as", {}), dict) or not isinstance(row.get("tools", []), list):
        raise ToolError('In a case, "tools" is a list of names, and "as" an object such as {"sub": "ada"}.')
    return row


def evaluators_in(path: Path, root: Path, model: str | None) -> Iterator[tuple[Evaluator, Mapping[str, Any]]]:
    """An evaluator for each tool or agent that a file has cases for, with the claims of the person to act as.

    `model`, if given, replaces the model that the cases name.
    """

    def subject_of(row: Row) -> str:
        return json.dumps({key: row[key] for key in ("tool", *_SUBJECT_OF_A_CHAT) if key in row})

    for key, group in groupby(sorted(map(_checked, read_items(path, "cases", root)), key=subject_of), subject_of):
        subject, rows, name = json.loads(key), list(group), path.name.removesuffix(SUFFIX)
        expected = [row.get("expected", succeeds) for row in rows]
        if "tool" in subject:
            inputs = [row.get("input", {}) for row in rows]
            yield Evaluator(f"{name}, kept calls", subject["tool"], inputs, expected), subject.get("as", {})
            continue
        chosen = model or subject.get("model")
        agent = Agent(name, chosen, subject.get("tools", ()), subject.get("mission", ""), root=root)
        prompts = [[*row["earlier"], row["prompt"]] if row.get("earlier") else row["prompt"] for row in rows]
        answers = [row.get("answer") for row in rows]
        title = f"{name}, kept questions ({name_of(chosen, root)})"
        yield Evaluator(title, agent, prompts, expected, expected_answers=answers), subject.get("as", {})
