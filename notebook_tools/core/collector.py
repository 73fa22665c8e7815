"""Collecting secrets: those that one tool holds, and the one set that a kernel or a server knows.

Calls, cards, agents, traces, workers, servers and publishing all ask here.
"""

import json
import os
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from notebook_tools.core.credentials import is_credential_name, mentions_a_credential, names_an_identifier
from notebook_tools.core.injection import UNSET, InjectedArg, is_large
from notebook_tools.core.ordinary_text import has_issued_part, is_ordinary
from notebook_tools.core.run_position import running_shell
from notebook_tools.core.secrets import Search, Secret, is_guess, is_text_token, secrets_in_code, secrets_in_variable
from notebook_tools.core.typed_secrets import credentials_in_source
from notebook_tools.core.used_values import Variable, variables_in_reach

if TYPE_CHECKING:
    from notebook_tools.core.implementation import Implementation

_SMALL = 2_000  # values; a larger one is not searched on every call
_SHARE_OF_TIME = 0.005  # that goes to searching a large value again, for a change that kept its length
_BETWEEN_VALUES = re.compile(r'[][{}",\n]').split
_SCALARS = (str, bytes, int, float, bool, type(None))

_collectors: "WeakValueDictionary[Hashable, Collector]" = WeakValueDictionary()
_held_elsewhere: dict[Hashable, Collection[str]] = {}
_changes = [0]


class Variables:
    """A project's environment variables: the process's own, then those in its `.env`, which `in_file` reads."""

    def __init__(self, in_file: Callable[[], Mapping[str, str]]) -> None:
        self._in_file = in_file
        self._known: tuple[object, list[str]] = (None, [])

    def __call__(self, name: str) -> str | None:
        """The text of a variable."""
        return os.environ.get(name) or self._in_file().get(name)

    def secrets(self) -> list[str]:
        """What is masked in every tool's output: the credentials among the variables, and all tools' hidden secrets."""
        sharing = len(_collectors)
        shell = running_shell() if sharing else None
        variables = getattr(os.environ, "_data", os.environ)  # copying the public form costs several calls' time
        state = (self._in_file(), _changes[0], sharing, shell and shell.execution_count)
        if self._known[0] != (variables, state):
            elsewhere = dict.fromkeys(secret for secrets in list(_held_elsewhere.values()) for secret in secrets)
            self._known = ((dict(variables), state), [*self._in_variables(), *self.of_tools(), *elsewhere])
        return self._known[1]

    def _in_variables(self) -> Iterable[str]:
        for place, variables in (("the environment", dict(os.environ)), (".env", self._in_file())):
            for name, text in variables.items():
                is_key = place == ".env" and has_issued_part(text) and not names_an_identifier(name)
                if found := secrets_in_variable(name, text, f"the variable {name} in {place}", is_injected=is_key):
                    yield from () if os.path.exists(text) else found  # as PWD does

    def of_tools(self) -> Iterable[str]:
        """The secrets in the hidden arguments of all the tools in this process."""
        collectors = list(_collectors.values())
        public = {text for collector in collectors for text in collector.declared_public()}
        for collector in collectors:
            is_near = collector.environment() is self  # a word that another project marks is only a word here
            for secret in collector.of_arguments(quickly=True):
                if not is_guess(secret) and secret not in public and (is_near or not is_ordinary(secret)):
                    yield secret


class _Searched(NamedTuple):
    """The outcome of searching one value for secrets. It is reused until the time `until`, or a change of outline."""

    value: Any
    outline: object
    started: float
    until: float
    secrets: list[str]
    again: Callable[[], list[str]] | None
    """Repeats the search of a large value."""


class Collector:
    """Finds the secrets that one tool's output must not show. It never runs a factory.

    Args:
        fields: The tool's `redact_fields`.
        environment: Gives that of the tool's project.
        code: None for a published tool that is not loaded.
    """

    def __init__(
        self,
        hidden: Iterable[InjectedArg],
        fields: Collection[str],
        environment: Callable[[], Variables],
        code: "Implementation | None" = None,
    ) -> None:
        self.environment = environment
        self._hidden, self._fields, self._code = {argument.name: argument for argument in hidden}, fields, code
        self._searched: dict[Hashable, _Searched] = {}
        self.has_large_values = False
        self._in_code: tuple[list[str], list[Variable]] | None = None

    def share(self, key: Hashable) -> None:
        """Have every tool mask this tool's hidden secrets, until it is collected or another shares under `key`."""
        _collectors[key] = self
        _changes[0] += 1

    def all(self, given: Mapping[str, Any] | None = None) -> list[str]:
        """Every secret that a call would mask, given these values for its hidden arguments."""
        return [*self.known(), *self.own(given)]

    def at_a_glance(self) -> list[str]:
        """The secrets to mask when showing the tool. Unlike `all`, this looks inside no large value."""
        typed, variables = self._in_code = self._in_code or self._read_code()
        named = [
            text for each in variables if isinstance(each.value, str) for text in secrets_in_code(each.name, each.value)
        ]
        public = self.declared_public()
        return [
            *self.known(),
            *self.of_arguments(quickly=True),
            *(text for text in (*typed, *named) if text not in public),
        ]

    def known(self) -> list[str]:
        """The secrets that every tool masks, except those that this tool's author marked `secret=False`."""
        secrets = self.environment().secrets()
        public = self.declared_public() if secrets and self._hidden else None
        return [secret for secret in secrets if secret not in public] if public else list(secrets)

    def own(self, given: Mapping[str, Any] | None = None) -> list[str]:
        """The secrets that this tool holds, in its hidden arguments, its code and the `given` values."""
        found = [*self.of_arguments(), *self.of_code()]
        for name, value in (given or {}).items():
            found += self.of_value(name, value)
        return found

    def of_arguments(self, *, quickly: bool = False) -> list[str]:
        """The secrets in the current values of the hidden arguments.

        `quickly` leaves an unmarked object or a large value untouched, and gives what its last call found there.
        """
        found: list[str] = []
        for name, argument in self._hidden.items():
            value = argument.made.value if argument.made is not None else argument.current()
            if argument.env is not None:
                value = self.environment()(argument.env) or UNSET
            elif not argument.has_source and self._code is not None:
                value = self._code.inputs.parameters[name].default
            if quickly and not argument.secret and not _is_small_data(value):
                found += self._searched[name].secrets if name in self._searched else ()
            elif value is not UNSET:
                found += self.of_value(name, value)
        return found

    def of_value(self, name: str, value: Any) -> list[str]:
        """The secrets in one value of the hidden argument `name`. With `env`, it may be the variable's text."""
        argument = self._hidden.get(name)
        if argument is not None and argument.secret is False:
            return []
        source, is_marked = f"the hidden argument `{name}`", argument is not None and bool(argument.secret)
        if argument is not None and argument.env is not None and type(value) in (str, int, float):
            if _is_json(value):
                return Search(source, marked=True, fields=self._fields).run(name, json.loads(value))
            found = secrets_in_variable(argument.env, str(value), source, is_injected=True)
            return [*found, *self._search(name, name, str(value), source, is_marked)]
        earlier = self._searched.get(name)
        found = self._search(name, name, value, source, is_marked or (argument is not None and bool(argument.env)))
        is_for_one_call = argument is None or argument.noDefaults or argument.caller
        if not is_for_one_call and found != (earlier.secrets if earlier else []):
            _changes[0] += 1
        return found

    def of_code(self) -> list[str]:
        """The secrets in the tool's source and defaults, in the variables that it uses, and in a method's object."""
        typed, variables = self._in_code = self._in_code or self._read_code()
        found = list(typed)
        for variable in variables:
            value = variable.value  # None for a builtin, too
            if value is not None and not is_text_token(variable.name, value):
                source = f"the variable `{variable.name}`" if variable.name else "the tool's object"
                found += self._search((id(variable.holder), variable.name), variable.name, value, source)
        public = self.declared_public() if found else None
        return [secret for secret in found if secret not in public] if public else found

    def _read_code(self) -> tuple[list[str], list[Variable]]:
        if (code := self._code) is None:
            return [], []
        typed = [credential.text for credential in credentials_in_source(code.source or "")]
        typed += [text for name, each in code.inputs.parameters.items() for text in secrets_in_code(name, each.default)]
        reached = {(id(each.holder), each.name): each for each in variables_in_reach(code.function)}.values()
        typed += [text for each in reached if not each.name for text in secrets_in_code("", each.value)]
        variables = [each for each in reached if each.name and not _is_code(each.value)]
        if (owner := getattr(code.function, "__self__", None)) is not None:
            variables.append(Variable({"": vars(owner) if hasattr(owner, "_tool_state") else owner}, ""))
        return [Secret(text, "the tool's code", is_guess(text)) for text in typed], variables

    def has_any_in_code(self) -> bool:
        """Whether `of_code` can give anything."""
        self._in_code = self._in_code or self._read_code()
        return any(self._in_code)

    def declared_public(self) -> set[str]:
        """The values that look like credentials, but belong to arguments marked `secret=False`."""
        public: set[str] = set()
        for name, argument in ((name, each) for name, each in self._hidden.items() if each.secret is False):
            default = self._code.inputs.parameters[name].default if self._code else None
            value = argument.current() if _is_small_data(argument.current()) else None
            text = self.environment()(argument.env) if argument.env else None
            public.update(self._search(("public", name), name, value, ""), secrets_in_code(name, default))
            public.update(secrets_in_variable(argument.env or "", text, "", is_injected=True) if text else ())
        return public

    def _on_the_surface(self, value: Any, source: str) -> list[str]:
        """The secrets in an object's own attributes, such as `api_key`. They are cheap enough to read on each call."""
        held = {} if type(value) in _SCALARS else getattr(value, "__dict__", {})
        named = {name: item for name, item in list(held.items()) if is_credential_name(str(name))}
        return Search(source).run("", named) if named else []

    def _search(self, key: Hashable, name: str, value: Any, source: str, is_marked: bool = False) -> list[str]:
        last, started = self._searched.get(key), time.monotonic()
        if last is not None and last.value is value and started < last.until and last.outline == _outline(value):
            return [*last.secrets, *self._on_the_surface(value, source)]
        search = Search(source, marked=is_marked, fields=self._fields)
        found = search.run(name, value)
        rest = (time.monotonic() - started) / _SHARE_OF_TIME if search.size > _SMALL else 0
        until = float("inf") if type(value) in _SCALARS else started + rest
        again = partial(self._search, key, name, value, source, is_marked) if rest else None
        self._searched[key] = _Searched(value, _outline(value), started, until, found, again)
        self.has_large_values |= again is not None
        return found

    def overlooked(self, answer: str, since: float) -> list[str]:
        """Search large values again if `answer` may hold a credential, and give the secrets that are new.

        A value is skipped if it was searched `since` the call began, or if the call changed its length: anything new
        in it was then issued by the call itself, and so is part of its answer.
        """
        texts = (part for part in set(_BETWEEN_VALUES(answer)) if any(map(str.isalpha, part)))
        if not mentions_a_credential(answer) and all(map(is_ordinary, texts)):
            return []
        found = []
        for key, last in list(self._searched.items()):
            if last.again is not None and last.started < since and last.outline == _outline(last.value):
                del self._searched[key]
                found += [secret for secret in last.again() if secret not in last.secrets]
        return found


def share_from_elsewhere(key: Hashable, secrets: Collection[str]) -> None:
    """Have every tool mask the secrets that another process reports, in place of its last report."""
    _held_elsewhere[key] = secrets
    _changes[0] += 1


def stop_sharing(key: Hashable) -> None:
    """Undo `Collector.share`."""
    if _collectors.pop(key, None) is not None:
        _changes[0] += 1


def _outline(value: Any) -> object:
    """A cheap sign that a large value may have changed: its length, and the number of the notebook's last cell."""
    shell = None if type(value) in _SCALARS else running_shell()
    is_sized = isinstance(value, dict | list | set) or type(value).__name__ == "DataFrame"
    return is_sized and len(value), shell and shell.execution_count


def _is_small_data(value: object) -> bool:
    is_plain = type(value) in (*_SCALARS, dict, list, tuple) or hasattr(type(value), "get_secret_value")
    return is_plain and not is_large(value)


def _is_json(text: object) -> bool:
    with suppress(ValueError):
        return isinstance(text, str) and text.lstrip()[:1] in ("{", "[") and json.loads(text) is not None
    return False


def _is_code(value: object) -> bool:
    return issubclass(type(value), type | ModuleType) or hasattr(type(value), "__get__")
