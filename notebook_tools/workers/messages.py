"""The plain data that a host and its worker exchange about a tool."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from notebook_tools.core.annotations import resolve_annotation
from notebook_tools.core.arguments import Invalid
from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.implementation import Implementation
from notebook_tools.core.injection import UNSET, InjectedArg
from notebook_tools.core.inputs import Inputs, Kwargs, Parameter, Validators
from notebook_tools.core.repair import Problems
from notebook_tools.tools.origin import Origin

if TYPE_CHECKING:
    from notebook_tools.store.entry import Entry

SMALL = frozenset({type(None), bool, int, float, str})
"""The immutable types that any process can unpickle."""

Check = Callable[[JsonSchema, Kwargs], Problems]
Variables = Mapping[str, str | None]
Place = Literal["main", "loop", "thread"]
"""Where a request runs in its worker: alone on the main thread, or beside others on its loop or on a thread."""


class State(IntEnum):
    """Whether a tool keeps state between calls, which a second worker would lack."""

    NONE = 0
    DOUBT = 1
    """It has objects whose methods may change them."""
    CHANGED = 2
    """Its code plainly changes what it keeps."""


class Prepared(NamedTuple):
    """What a worker says of a tool once its set-up has run.

    Attributes:
        has_objects: It keeps more than constants and flat tables of them.
        can_fork: Nothing is open or running that a copy of the process would share or lack.
    """

    state: State
    has_objects: bool
    can_fork: bool
    is_async: bool
    stops_safely: bool


class Job(NamedTuple):
    """One call, as its worker gets it.

    Attributes:
        way: The method of `CallPath` to use: `invoke`, `call` or `plain`.
        arguments: None if the worker holds them already.
        small: The injected values that travel with the call.
        held: The names of the injected values that the worker already has.
        given: The names of the injected values that the caller gave.
        variables: The tool's own environment variables.
        max_value_bytes: For a server's call, the most bytes of the result's value to send back.
    """

    way: str
    arguments: Any
    agent: str
    is_super: bool
    identity: Mapping[str, Any]
    small: Kwargs
    held: list[str]
    given: list[str]
    variables: Variables
    cwd: str
    max_value_bytes: int | None


class Loading(NamedTuple):
    """What a worker is to load.

    Attributes:
        hidden: The hidden arguments of a live tool; None for a stored tool, whose entry has its options.
        group: The entries that share objects with it.
        saved: The values of a live tool's globals.
    """

    code: "Entry"
    hidden: list[str] | None
    group: "Sequence[Entry]"
    saved: Mapping[str, bytes | str]
    root: Path
    same_python: bool


class Hidden(NamedTuple):
    """An `InjectedArg` without its value, which is `sent` by the host or `made` by a factory in the tool's code."""

    name: str
    sent: bool
    made: bool
    supplied: bool
    env: str | None
    env_type: str | None
    secret: bool | None
    caller: str | None

    @classmethod
    def of(cls, argument: InjectedArg) -> "Hidden":
        sent = argument.defaultValue is not UNSET or argument.namespace is not None
        made = argument.factory is not None
        others = argument.noDefaults, argument.env, argument.env_type, argument.secret, argument.caller
        return cls(argument.name, sent, made, *others)


@dataclass(frozen=True, repr=False)
class RemoteSignature:
    """An implementation without its code. Each parameter has the text of its annotation.

    Attributes:
        names: The classes and functions of the tool's module.
    """

    parameters: list[Parameter]
    root: JsonSchema
    description: str
    output_schema: JsonSchema | None
    context: list[str]
    is_coroutine: bool
    asks_for_itself: bool
    names: frozenset[str]

    @classmethod
    def of(cls, code: Implementation, home: Mapping[str, Any]) -> "RemoteSignature":
        parameters = [
            replace(
                parameter,
                annotation=inspect.formatannotation(parameter.annotation).replace(f"{home.get('__name__')}.", ""),
                default=parameter.default if type(parameter.default) in SMALL else UNSET,
                fresh=None,
            )
            for parameter in code.inputs.parameters.values()
        ]
        names = frozenset(name for name, value in home.items() if isinstance(value, type | FunctionType))
        described = (code.description, code.output_schema, list(code.context), code.is_coroutine, code.asks_for_itself)
        return cls(parameters, code.inputs.root, *described, names)

    def implementation(self, check: Check, source: str | None) -> Implementation:
        """A stand-in that describes the tool in this process. `check` has the worker validate arguments."""
        return Implementation(
            _awaited_elsewhere if self.is_coroutine else _called_elsewhere,
            _RemoteInputs(self, check),
            self.description,
            self.output_schema,
            self.context,
            source=source,
            asks_for_itself=self.asks_for_itself,
        )


def _called_elsewhere(**_: Any) -> Any:
    raise TypeError("This function exists only in the tool's runtime. Call the tool.")


async def _awaited_elsewhere(**_: Any) -> Any:
    _called_elsewhere()


class _RemoteInputs(Inputs):
    def __init__(self, signature: RemoteSignature, check: Check) -> None:
        self.parameters = {
            each.name: replace(each, annotation=_annotation_from(each.annotation)) for each in signature.parameters
        }
        self.root, self._check = signature.root, check

    def validators(self, schema: JsonSchema) -> Validators:
        def checked(data: Kwargs) -> Kwargs:
            if problems := self._check(schema, data):
                raise Invalid(problems)
            return data

        return Validators(None, checked, checked)


def _annotation_from(text: str) -> Any:
    """The annotation that `text` spells, if it needs only `typing`; else an empty class named `text`."""
    try:
        return resolve_annotation(text, {name: getattr(typing, name) for name in typing.__all__})
    except Exception:
        return type(text, (), {"__module__": "builtins"})


def home_of(origin: Origin) -> dict[str, Any]:
    """The globals of the module or notebook that a tool is written in; empty if there are none in this process."""
    if origin.namespace is not None:
        return origin.namespace
    written = origin.target if origin.owner is None else origin.owner
    if origin.style not in ("subclass", "method") and hasattr(function := inspect.unwrap(written), "__globals__"):
        return function.__globals__  # type: ignore[no-any-return]
    module = sys.modules.get(getattr(getattr(written, "func", written), "__module__", ""))
    return {} if module is None else vars(module)
