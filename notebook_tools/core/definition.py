"""The inert definition of a tool: all that can be known of it without running its code."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from hashlib import sha256
from typing import Any, TypedDict

from notebook_tools.core.errors import DefinitionError, did_you_mean
from notebook_tools.core.injection import InjectedArg

JsonSchema = dict[str, Any]

ACTIONS = ("read", "read_personal", "write_or_delete", "send_external", "execute_code")
"""The action families. All but the first are sensitive."""

CURRENT_RUNTIME = "NOTEBOOK_TOOLS_RUNTIME"
"""The environment variable in which a worker has the name of its runtime."""

LONGEST_NAME = 64
_is_name = re.compile(rf"[A-Za-z0-9_-]{{1,{LONGEST_NAME}}}").fullmatch


class ToolPermission(StrEnum):
    """What a tool reaches. An `ApprovalGate` can ask about each."""

    NETWORK = "network"
    FILESYSTEM = "filesystem"
    DATABASE = "database"
    NONE = "none"


@dataclass(frozen=True)
class Spec:
    """The options of a tool.

    Args:
        nonLlmKwargs: The arguments to hide from the model.
        initFunction: A function, or its name in the tool's source, that runs once before the first call.
        description: What the model is told, in place of the docstring.
        action: What a call does to the world: one of `ACTIONS`.
        examples: Sample arguments. They are checked against the schema.
        permissions: What the tool reaches.
        redact_fields: Names whose values are secret, at any depth and in any letter case.
        timeout: The seconds that one call may take.
        rate_limit: The most calls a second.
        actionRequirement: The runtime that the tool runs in; by default, the caller's process.
        concurrency: How many of its calls may overlap when it is served. By default one, unless it is declared to read.
    """

    nonLlmKwargs: Sequence[InjectedArg] = ()
    initFunction: str | Callable[[], Any] | None = None
    description: str | None = None
    action: str | None = None
    examples: Sequence[Mapping[str, Any]] = ()
    permissions: Sequence[ToolPermission] = ()
    redact_fields: Sequence[str] = ()
    timeout: float | None = None
    rate_limit: float | None = None
    actionRequirement: str | None = None
    concurrency: int | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Spec":
        """A spec from keyword options. None stands for an option's default."""
        for name in options:
            if name not in OPTIONS:
                raise DefinitionError(
                    f"There is no option {name!r}.{did_you_mean(name, OPTIONS)} The options are {', '.join(OPTIONS)}."
                )
        return cls(**{name: value for name, value in options.items() if value is not None})

    def problems(self) -> dict[str, str]:
        """A message for each option whose value is invalid, by the option's name."""
        found: dict[str, str] = {}
        if self is NO_OPTIONS:
            return found
        if self.action is not None and self.action not in ACTIONS:
            found["action"] = f"{self.action!r} is not an action family. Use one of {', '.join(ACTIONS)}."
        for name, unit in (("timeout", "seconds"), ("rate_limit", "calls a second")):
            number = getattr(self, name)
            if number is not None and not _is_positive(number):
                found[name] = f"{name} must be a positive number of {unit}, not {number!r}."
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            found["concurrency"] = f"concurrency must be a whole number from 1 up, not {self.concurrency!r}."
        for name in ("description", "actionRequirement"):
            if not isinstance(getattr(self, name) or "", str):
                found[name] = f"{name} must be text."
        for name, accepts, wanted in _LISTS:
            items = getattr(self, name)
            if items != () and not (isinstance(items, list | tuple) and all(map(accepts, items))):
                found[name] = f"{name} must be a list of {wanted}."
        return found


class Options(TypedDict, total=False):
    """The options of `Spec` as keywords, for editors and type checkers."""

    nonLlmKwargs: Sequence[InjectedArg] | None
    initFunction: str | Callable[[], Any] | None
    action: str | None
    examples: Sequence[Mapping[str, Any]] | None
    permissions: Sequence[ToolPermission] | None
    redact_fields: Sequence[str] | None
    timeout: float | None
    rate_limit: float | None
    actionRequirement: str | None
    concurrency: int | None


NO_OPTIONS = Spec()
READING = ("read", "read_personal")
"""The action families that change nothing."""
OPTIONS = tuple(option.name for option in fields(Spec))

_LISTS: tuple[tuple[str, Callable[[object], bool], str], ...] = (
    ("nonLlmKwargs", lambda item: isinstance(item, InjectedArg), "InjectedArg, such as [InjectedArg(name='api_key')]"),
    ("examples", lambda item: isinstance(item, Mapping), "dicts of arguments"),
    ("permissions", lambda item: item in tuple(ToolPermission), "ToolPermission, such as [ToolPermission.NETWORK]"),
    ("redact_fields", lambda item: isinstance(item, str), "field names"),
)


def _is_positive(number: object) -> bool:
    return isinstance(number, int | float) and not isinstance(number, bool) and 0 < number < math.inf


def name_problems(name: object) -> list[str]:
    """A message if `name` is not valid for a tool; otherwise an empty list."""
    if isinstance(name, str) and _is_name(name):
        return []
    return ["a tool's name is 1 to 64 letters (A-Z, a-z), digits, '_' or '-'. Give it such a name."]


def shortened_name(start: str, whole: str) -> str:
    """A tool's name that begins as `start` does and ends in a hash of `whole`, so that two cut names stay distinct."""
    return f"{start[: LONGEST_NAME - 9]}_{sha256(whole.encode()).hexdigest()[:8]}"


@dataclass(frozen=True)
class Definition:
    """A tool as others see it. Its dicts are shared, so do not change them.

    Attributes:
        parameters: The JSON Schema of the arguments, without the hidden ones.
        output_schema: The JSON Schema of the result, where the return type has one.
        examples: The spec's examples as a model may see them: in JSON form, without hidden arguments.
        blockers: Why it cannot be offered to a model yet, such as a required DataFrame that is not hidden.
    """

    name: str
    description: str
    parameters: JsonSchema
    output_schema: JsonSchema | None = None
    spec: Spec = NO_OPTIONS
    examples: Sequence[Mapping[str, Any]] = ()
    blockers: Sequence[str] = ()

    def offered(self) -> "Definition":
        """Return this definition if it can be offered to a model; otherwise raise a `DefinitionError`."""
        if self.blockers:
            raise DefinitionError.of(self.name, self.blockers)
        return self

    def __repr__(self) -> str:
        return f"Definition({self.name}({', '.join(self.parameters.get('properties', ()))}))"


def is_elsewhere(runtime: str | None) -> bool:
    """Whether a tool with this runtime must run in another process. It need not in a worker of that runtime."""
    return runtime is not None and runtime != os.environ.get(CURRENT_RUNTIME)
