"""From what a model or an author sent to the function's arguments, or to words that let them correct it."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic_core import ValidationError, from_json, to_json

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.errors import Refusal
from notebook_tools.core.inputs import Kwargs, Validators
from notebook_tools.core.repair import ENOUGH_PROBLEMS, Location, Problems, Repairer, exact_data, find_traps

Arguments = str | bytes | Mapping[str, Any] | None

MAX_SIZE = 32 * 2**20
"""The most characters of JSON in one call's arguments."""
MAX_DEPTH = 200
"""How deep they may nest. It is the parser's own limit."""
_MAX_PROBLEMS = 10


class Invalid(Exception):
    """A validator other than pydantic found problems."""

    def __init__(self, problems: Problems) -> None:
        self.problems = problems


class ArgumentReader:
    """Parses, repairs and validates the arguments of calls against one schema."""

    def __init__(self, schema: JsonSchema, validators: Validators) -> None:
        self._validators = validators
        self._exact = validators.exact
        self._traps = find_traps(schema)
        self._repairer = Repairer(schema)

    def read(self, arguments: Arguments) -> Kwargs:
        """Turn a model's JSON arguments into the function's keyword arguments, or raise a `Refusal`."""
        text = arguments if type(arguments) is str else _as_text(arguments)
        if self._exact and len(text) <= MAX_SIZE and not (self._traps and any(trap(text) for trap in self._traps)):
            try:
                return self._exact(text, strict=True)
            except ValidationError:
                pass
        return self._checked(parse(arguments), self._validators.from_json)[1]

    def repaired(self, arguments: Arguments) -> Kwargs:
        """A model's arguments, checked and repaired but still in JSON form."""
        return self._checked(parse(arguments), self._validators.from_json)[0]

    def read_python(self, arguments: Kwargs) -> Kwargs:
        """Validate the Python values that an author passed to `call`."""
        return self._checked(arguments, self._validators.from_python)[1]

    def _checked(self, arguments: Kwargs, validate: Callable[[Kwargs], Kwargs]) -> tuple[Kwargs, Kwargs]:
        try:
            repaired, problems = self._repairer.repair(arguments)
        except RecursionError:
            raise _too_deep() from None
        if len(problems) >= ENOUGH_PROBLEMS:
            raise refuse(problems)
        try:
            kwargs = validate(repaired)
        except ValidationError as error:
            more = problems_of(error)
        except Invalid as error:
            more = error.problems
        else:
            if not problems:
                return repaired, kwargs
            more = {}
        covered = {at[:1] for at in problems}
        raise refuse(problems | {at: text for at, text in more.items() if at[:1] not in covered})


def parse(arguments: Arguments) -> Kwargs:
    """A model's arguments as a dict of JSON data, not yet checked against any schema."""
    text = _as_text(arguments).removeprefix("\ufeff")
    if len(text) > MAX_SIZE:
        raise _invalid(f"The arguments are larger than the limit of {MAX_SIZE // 2**20} MB. Send less.")
    if not text.strip():
        return {}
    try:
        data = from_json(text, allow_inf_nan=False)
        if isinstance(data, str) and data.lstrip().startswith("{"):  # encoded twice
            data = from_json(text := data, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        state = "cut off" if "EOF" in str(error) else "not valid JSON"
        raise _invalid(f"The arguments are {state} ({error}). Send one complete JSON object.") from None
    if data is None:
        return {}
    if not isinstance(data, dict):
        raise _invalid('The arguments must be a JSON object, such as {"name": value}.')
    is_as_sent = isinstance(arguments, str | bytes | _Sent)
    return _Sent(exact, text) if is_as_sent and (exact := exact_data(text, data)) is not data else data


class _Sent(Kwargs):
    """Parsed arguments that keep their text, since a long number in them would not survive being written again."""

    def __init__(self, data: Kwargs, text: str) -> None:
        super().__init__(data)
        self.text = text


def _as_text(arguments: Arguments) -> str:
    if isinstance(arguments, str):
        return arguments
    if isinstance(arguments, _Sent):
        return arguments.text
    try:
        return (arguments if isinstance(arguments, bytes) else to_json(arguments, fallback=_as_data)).decode()
    except ValueError as error:
        if "Circular reference" in str(error) or "depth exceeded" in str(error):
            raise _too_deep() from None
        raise _invalid(f"The arguments must be JSON data. {error}") from None


def _as_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def problems_of(error: ValidationError) -> Problems:
    """Pydantic's errors by field. The input that it quotes is left out, since it may be private."""
    problems: Problems = {}
    # As text, a million findings take a fraction of the time, and only the first are read.
    details = error.json(include_url=False, include_input=False, include_context=False)
    for detail in from_json(details[:100_000], allow_partial=True):
        if "msg" not in detail:
            return problems or {(): "is not valid."}
        missing = detail["type"] == "missing"
        text = "is required." if missing else detail["msg"].removeprefix("Input ").removeprefix("Value error, ")
        problems.setdefault(tuple(detail["loc"]), text.rstrip(".") + ".")
    return problems


def refuse(problems: Problems) -> Refusal:
    """The failure that lists these problems, each beside its field."""
    fields = {_path(at): text for at, text in list(problems.items())[:_MAX_PROBLEMS]}
    lines = [f"{path}: {text}" if path else text for path, text in fields.items()]
    if len(problems) > _MAX_PROBLEMS:
        lines.append("There are more problems like these.")
    return Refusal("INVALID_ARGUMENTS", "\n".join(lines), fields=fields)


def _path(at: Location) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in at).removeprefix(".")


def _too_deep() -> Refusal:
    return _invalid(f"The arguments nest deeper than the limit of {MAX_DEPTH} levels. Send flatter data.")


def _invalid(message: str) -> Refusal:
    return Refusal("INVALID_ARGUMENTS", message)
