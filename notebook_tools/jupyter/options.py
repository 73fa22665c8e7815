"""The options on the first line of a `%%tool` cell."""

import ast
import json
import math
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from notebook_tools.core.definition import ACTIONS, ToolPermission
from notebook_tools.core.errors import DefinitionError, did_you_mean

USAGE = {
    "--inject": "ARG or ARG=EXPR",
    "--env": "ARG=VAR",
    "--factory": "ARG=FUNC",
    "--caller": "ARG or ARG=CLAIM",
    "--supplied": "ARG",
    "--hide": "ARG",
    "--secret": "ARG",
    "--not-secret": "ARG",
    "--init": "FUNC",
    "--function": "FUNC",
    "--runtime": "NAME",
    "--action": " | ".join(ACTIONS),
    "--timeout": "SECONDS",
    "--rate-limit": "CALLS_A_SECOND",
    "--concurrency": "N",
    "--description": "TEXT",
    "--example": "JSON",
    "--permission": " | ".join(ToolPermission),
    "--redact": "FIELD",
}
HIDING = ("--inject", "--env", "--factory", "--caller", "--supplied", "--hide")
MARKING = ("--secret", "--not-secret")
_SPEC_TEXT = {
    "--init": "initFunction",
    "--runtime": "actionRequirement",
    "--action": "action",
    "--description": "description",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_PYTHON_TEXT = re.compile(rf"\((?:{_QUOTED.pattern})\)")
_SPACED_EQUALS = re.compile(r"\w+\s*=\s*(?![\s#]|--)")
_SHELL_QUOTED = re.compile(r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|[^\s'"])+""")


class UsageError(DefinitionError):
    """A magic was used wrongly."""


@dataclass
class CellOptions:
    """The parsed `%%tool` line. Expressions are still text: they are evaluated after the cell's body has run.

    Attributes:
        hidden: For each hidden argument, the option that hides it and what follows its `=`.
        secret: The arguments that are marked as secret, or as not.
        spec: The other options, under their names in `Spec`.
    """

    name: str | None = None
    function: str | None = None
    hidden: dict[str, tuple[str, str]] = field(default_factory=dict)
    secret: dict[str, bool] = field(default_factory=dict)
    spec: dict[str, Any] = field(default_factory=dict)


def parse_options(line: str) -> CellOptions:
    """Read the text after `%%tool`."""
    options = CellOptions()
    words = (word for word, _, _ in _words(line))
    for word in words:
        if word == "\\":
            raise UsageError("%%tool reads its options from one line. Put them all on it.")
        word = re.sub("^[\u2013\u2014]-?", "--", word)  # as a word processor rewrites two hyphens
        if not word.startswith("-"):
            if options.name is not None or not re.fullmatch(r"[\w-]+", word):
                raise UsageError(
                    "%%tool takes one name and then options, each with one value. Put an expression that holds "
                    "spaces in parentheses, and repeat an option to give it several values."
                )
            options.name = word
            continue
        option, equals, value = word.partition("=")
        if option not in USAGE:
            listed = "".join(f"\n  {name} {what}" for name, what in USAGE.items())
            if option in ("--help", "-h"):
                raise UsageError(f"Write %%tool [NAME] [options] above a function. The options are:{listed}")
            raise UsageError(f"%%tool has no option {option[:40]}.{did_you_mean(option, USAGE)} It takes:{listed}")
        value = value if equals else next(words, "--")
        if re.fullmatch(r"--[\w-]*", value):
            raise _misused(option)
        _apply(options, option, value)
    return options


def rewritten(line: str, argument: str, dropped: Collection[str], added: str) -> str:
    """Edit a valid `%%tool` line: remove the `dropped` options of one argument, and append `added`.

    The rest of the line stays as it was typed.
    """
    words, kept = _words(line), []
    remark = line[words[-1][2] if words else 0 :].strip()
    for word, start, end in (rest := iter(words)):
        option, equals, value = word.partition("=")
        if option[0] in "-\u2013\u2014" and not equals:
            value, _, end = next(rest)
        option = "--" + option.lstrip("-\u2013\u2014")
        if not (option in dropped and value.partition("=")[0].strip() == argument):
            kept.append(line[start:end])
    return " ".join(filter(None, [*kept, added, remark and f" {remark}"]))


def as_one_word(expression: str) -> str:
    """An expression in the form that can follow `ARG=`: in parentheses, if spaces would split it."""
    return expression if _end_of_expression(expression, 0) == len(expression) else f"({expression})"


def _apply(options: CellOptions, option: str, value: str) -> None:
    if option in HIDING:
        _hide(options, option, value)
    elif option in MARKING:
        options.secret[value] = option == "--secret"
    elif option == "--function":
        options.function = value
    elif option == "--description" and _PYTHON_TEXT.fullmatch(value):
        try:
            options.spec["description"] = ast.literal_eval(value)
        except (SyntaxError, ValueError):
            raise _misused(option) from None
    elif option in _SPEC_TEXT:
        options.spec[_SPEC_TEXT[option]] = value
    elif option == "--redact":
        options.spec.setdefault("redact_fields", []).append(value)
    else:
        try:
            if option == "--example":
                options.spec.setdefault("examples", []).append(json.loads(value))
            elif option == "--permission":
                options.spec.setdefault("permissions", []).append(ToolPermission(value.lower()))
            else:
                number = float(value)
                options.spec[option[2:].replace("-", "_")] = (
                    int(value) if value.isdigit() and math.isfinite(number) else number
                )
        except (ValueError, RecursionError):
            raise _misused(option) from None


def _hide(options: CellOptions, option: str, value: str) -> None:
    name, equals, rest = (part.strip() for part in value.partition("="))
    takes_no_value, needs_a_value = option in ("--supplied", "--hide"), option in ("--env", "--factory")
    fits = not equals if takes_no_value else bool(rest) or not (equals or needs_a_value)
    if "," in name:
        raise UsageError(f"%%tool: {option} takes one argument. Repeat it for each: {option} a {option} b")
    if not name.replace("-", "_").isidentifier() or not fits:
        raise _misused(option)
    if option == "--env":  # as a shell or Python would name it
        rest = rest.strip("'\"").removeprefix("$").strip("{}")
    if name in options.hidden:
        raise UsageError(f"%%tool hides {name!r} twice. Keep one of the options.")
    options.hidden[name] = (option, rest)


def _misused(option: str) -> UsageError:
    return UsageError(f"%%tool: write it as {option} {USAGE[option]}")


def _words(line: str) -> list[tuple[str, int, int]]:
    """Split a line into `(word, start, end)`. A word that starts with a quote follows shell rules, any other Python's.

    So `unit="kg"` keeps its quotes, `ids={1, 2}` is one word, and `'a b'` is the text `a b`.
    """
    words, at = [], 0
    while at < len(line):
        if line[at].isspace():
            at += 1
        elif line[at] == "#":
            break
        elif quoted := line[at] in "'\"" and _SHELL_QUOTED.match(line, at):
            words.append(("".join(shlex.split(quoted[0])), at, quoted.end()))
            at = quoted.end()
        else:
            end = _end_of_expression(line, at)
            if spaced := _SPACED_EQUALS.match(line, at):
                end = _end_of_expression(line, spaced.end())
            words.append((line[at:end], at, end))
            at = end
    return words


def _end_of_expression(line: str, at: int) -> int:
    closers: list[str] = []
    while at < len(line) and (closers or not line[at].isspace()):
        character = line[at]
        if character in "'\"":
            quoted = _QUOTED.match(line, at)
            if quoted is None:
                raise UsageError(f"%%tool: a {character} is never closed. Close it.")
            at = quoted.end()
            continue
        if character in _CLOSERS:
            closers.append(_CLOSERS[character])
        elif closers and character == closers[-1]:
            closers.pop()
        at += 1
    if closers:
        raise UsageError(f"%%tool: a closing {closers[-1]} is missing. Add it.")
    return at
