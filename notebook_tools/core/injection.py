"""Arguments that the system supplies and the model never sees."""

import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from typing import Any

from notebook_tools.core.credentials import credentials_by_shape
from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.inspecting import signature_of
from notebook_tools.core.masking import MASK
from notebook_tools.core.once import Once
from notebook_tools.core.ordinary_text import has_issued_part
from notebook_tools.core.run_position import Moment, now
from notebook_tools.core.secrets import Search


class _Unset(Enum):
    UNSET = "UNSET"

    def __repr__(self) -> str:
        return "UNSET"


UNSET = _Unset.UNSET
"""No value, where None is a value."""

ENV_TYPES = ("SecretStr", "SecretBytes", "bytes", "int", "float", "bool", "dict", "list", "tuple", "set", "frozenset")


class StoredVariable(str):
    """A variable's name as read from a registry. It is accepted even if it looks like a token."""


@dataclass(frozen=True, eq=False, repr=False)
class InjectedArg:
    """Hides the argument `name` from the model, and says where its value comes from.

    Give at most one source. With none, the function's own default is used.

    Args:
        defaultValue: The value itself, of any type.
        noDefaults: The caller supplies the value on each call.
        env: The environment variable to read on each call. Its text is converted to the parameter's type.
        factory: A function without arguments that makes the value, once, when it is first needed.
        secret: Overrules the guess of whether the value is a secret.
        caller: The claim of the authenticated caller that gives the value, such as "sub" or "email".
        namespace: Follow the variable `name` in this namespace, as `%%tool --inject name` does.
        env_type: What the text of `env` becomes, where the parameter's annotation does not say: one of `ENV_TYPES`.
        expression: The code that gave `defaultValue` or `factory`, where no cell has this call in it.
        moment: When it was made. Publishing looks there for what made its value.
    """

    name: str
    defaultValue: Any = UNSET
    noDefaults: bool = False
    env: str | None = None
    factory: Callable[[], Any] | None = None
    secret: bool | None = None
    _: KW_ONLY
    caller: str | None = None
    namespace: Mapping[str, Any] | None = None
    env_type: str | None = None
    expression: str | None = None
    moment: Moment = field(default_factory=now, compare=False)
    made: Once | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DefinitionError("InjectedArg needs the name of a parameter, such as InjectedArg(name='api_key').")
        if len(self._sources()) > 1:
            raise DefinitionError(f"InjectedArg {self.name!r} has {' and '.join(self._sources())}. Keep one of them.")
        if self.env is not None and not _names_a_variable(self.env):
            raise DefinitionError(
                f"InjectedArg {self.name!r}: env takes the name of an environment variable, such as "
                f"{self.name.upper()!r}, not its value."
            )
        if self.caller is not None and not (isinstance(self.caller, str) and self.caller.strip()):
            raise DefinitionError(f'InjectedArg {self.name!r}: caller takes the name of a claim, such as "sub".')
        if self.env_type is not None and self.env_type not in ENV_TYPES:
            raise DefinitionError(f"InjectedArg {self.name!r}: env_type must be one of {', '.join(ENV_TYPES)}.")
        if self.factory is not None:
            if not callable(self.factory):
                raise DefinitionError(
                    f"InjectedArg {self.name!r}: factory takes a function, not a {type(self.factory).__name__}. "
                    "Pass the function without calling it, or use defaultValue."
                )
            if not takes_no_arguments(self.factory):
                raise DefinitionError(
                    f"InjectedArg {self.name!r}: a factory is called without arguments. Give its parameters defaults."
                )
            object.__setattr__(self, "made", Once(self.factory))

    def _sources(self) -> list[str]:
        given = {
            "defaultValue": self.defaultValue is not UNSET,
            "noDefaults": self.noDefaults,
            "env": self.env is not None,
            "factory": self.factory is not None,
            "caller": self.caller is not None,
            "namespace": self.namespace is not None,
        }
        return [source for source, present in given.items() if present]

    @property
    def has_source(self) -> bool:
        """Whether anything but the function's own default is meant to supply the value."""
        return bool(self._sources())

    @property
    def has_value(self) -> bool:
        """Whether it holds a value, or follows a variable that exists."""
        return self.current() is not UNSET

    def current(self) -> Any:
        """The value that it holds or follows, else `UNSET`. Runs no factory and reads no environment."""
        return self.defaultValue if self.namespace is None else self.namespace.get(self.name, UNSET)

    def secrets(self, value: Any, fields: Collection[str] = ()) -> list[str]:
        """The secrets that `value` would hold as this argument's value. `fields` are the `redact_fields`."""
        return [] if self.secret is False else Search(marked=bool(self.secret), fields=fields).run(self.name, value)

    def is_secret(self, fields: Collection[str] = ()) -> bool:
        """Whether the value, or any part of it, must never be written or shown."""
        if self.secret is not None:
            return self.secret
        named = self.name.lower() in {name.lower() for name in fields}
        return bool(self.env or named or self.secrets(self.current(), fields))

    def preview(self, fields: Collection[str] = ()) -> str:
        """A short account of the value or its source. It holds no secret, and never prints a large object."""
        if self.env:
            return f"environment variable {MASK if credentials_by_shape(self.env) else self.env}"
        if self.factory:
            return getattr(self.factory, "shown", None) or f"{getattr(self.factory, '__name__', 'factory')}()"
        if self.caller:
            return f"who is calling ({self.caller})"
        if self.noDefaults:
            return "supplied by the caller"
        value = self.current()
        if value is UNSET:
            return "the function's default" if self.namespace is None else "a variable that is not defined yet"
        if not self.secret and is_large(value):
            return f"<{type(value).__name__} of {len(value):,}>"
        is_opaque = not (
            self.secret
            or isinstance(value, str | bytes | int | float | Mapping | list | tuple | set)
            or _is_settings(type(value))
        )
        return MASK if not is_opaque and self.is_secret(fields) else _Brief().repr(value)

    def over(self, earlier: "InjectedArg") -> "InjectedArg":
        """Apply this as an update to `earlier`, keeping the source or the secret mark that it does not give."""
        if not self.has_source:
            return earlier if self.secret is None else replace(earlier, secret=self.secret)
        return replace(self, secret=True) if earlier.secret and self.secret is None else self

    def says_the_same(self, other: "InjectedArg") -> bool:
        """Whether both name the same source, as two runs of an unchanged cell do."""
        return self._statement() == other._statement()

    def _statement(self) -> tuple[object, ...]:
        value = _Brief().repr(self.defaultValue) if not isinstance(self.defaultValue, str) else self.defaultValue
        factory = getattr(self.factory, "__name__", None)
        return self._sources(), value, self.env, self.env_type, self.caller, factory, self.secret

    def __repr__(self) -> str:
        return f"InjectedArg({self.name}: {self.preview()})"


def _names_a_variable(text: object) -> bool:
    """Whether text is the name of a variable, and not a token that was pasted in its place."""
    if isinstance(text, StoredVariable) or (isinstance(text, str) and text in os.environ):
        return text.isidentifier()
    return isinstance(text, str) and text.isidentifier() and not (credentials_by_shape(text) or has_issued_part(text))


def _is_settings(kind: type) -> bool:
    """Whether a class holds settings or a secret. A preview shows only the type of any other object."""
    return any(hasattr(kind, name) for name in ("get_secret_value", "model_fields", "__dataclass_fields__", "_fields"))


def takes_no_arguments(function: Callable[..., Any]) -> bool:
    """Whether `function()` is a valid call, as far as can be told."""
    try:
        signature_of(function).bind()
    except TypeError:
        return False
    except ValueError:  # a built-in that has no signature
        pass
    return True


def is_large(value: object) -> bool:
    """Whether plain data holds more than is worth searching for a preview. Stops counting as soon as it does."""
    budget, pending = 2_000, [value]
    while pending and budget > 0:
        item = pending.pop()
        if isinstance(item, str | bytes):
            budget -= len(item) // 100
        elif isinstance(item, Mapping | list | tuple | set | frozenset) and (budget := budget - len(item)) > 0:
            pending += item.values() if isinstance(item, Mapping) else item
    return budget <= 0


class _Brief(reprlib.Repr):
    """Shows plain data in short, and of other objects only the type: their reprs may be huge or hold credentials."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = 80

    def repr_instance(self, x: Any, level: int) -> str:
        kind = type(x)
        plain = kind.__module__.partition(".")[0] in ("datetime", "decimal", "pathlib", "uuid")
        if plain or x is None or isinstance(x, bool | float | Enum):
            return repr(x)
        shape = getattr(x, "shape", None)
        return f"<{kind.__name__} {' x '.join(map(str, shape))}>" if type(shape) is tuple else f"<{kind.__name__}>"
