"""Repairing the slips in a model's arguments that have one reading, and naming those that have not."""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, Self

from pydantic_core import from_json

from notebook_tools.core.definition import JsonSchema
from notebook_tools.core.errors import did_you_mean
from notebook_tools.core.schema import resolve, walk

Location = tuple[str | int, ...]
Problems = dict[Location, str]


class LongNumber(float):
    """A JSON number with more digits than a float holds, and its text."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


_KINDS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    LongNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ANY = frozenset(_KINDS.values())
_WORDS = {
    "null": "null",
    "boolean": "true or false",
    "integer": "a whole number",
    "array": "an array",
    "object": "an object",
}
ENOUGH_PROBLEMS = 20
"""Past this many, the search ends: describing each of a million would take minutes."""
_DATED = ("date", "date-time")
_FLOAT_DIGITS = 15
_LARGEST_EXPONENT = 4000
_LONG_NUMBER = re.compile(r"[0-9](?:[0-9.]{15}|[eE]-?[0-9]{3})").search


def exact_data(text: str, data: Any) -> Any:
    """The parsed `data`; or, if a float may have rounded a number, `text` parsed again with `LongNumber`s."""
    if not _LONG_NUMBER(text):
        return data
    return json.loads(text, parse_float=lambda digits: LongNumber(digits) if _LONG_NUMBER(digits) else float(digits))


def find_traps(schema: JsonSchema) -> list[Callable[[str], object]]:
    """Tests for JSON text that even strict pydantic may misread: `true` as the choice 1, `"2024"` as a timestamp."""
    nodes = list(walk(schema))
    traps: list[Callable[[str], object]] = []
    if any(choice in (0, 1) for node in nodes for choice in _choices(node)):
        traps.append(lambda text: "true" in text or "false" in text)
    if any(_is_decimal(node.get("anyOf", ())) for node in nodes):
        traps.append(_LONG_NUMBER)
    if any(node.get("format") in _DATED for node in nodes):
        traps.append(re.compile(r'"[-+]?[0-9.]+"').search)
    return traps


def _is_decimal(branches: Iterable[JsonSchema]) -> bool:
    """Whether a value may be a number, or text that spells one."""
    kinds = {str(branch.get("type")) for branch in branches if branch.get("type") != "string" or "pattern" in branch}
    return {"number", "string"} <= kinds


def _exact(number: float) -> Decimal | None:
    """The exact value of a JSON number, or None if it may have been rounded on its way through a float."""
    meant = Decimal(number.text if isinstance(number, LongNumber) else repr(number))
    is_whole = isinstance(number, LongNumber) or len(meant.normalize().as_tuple().digits) <= _FLOAT_DIGITS
    return meant if is_whole and meant.is_finite() and abs(meant.adjusted()) <= _LARGEST_EXPONENT else None


def _choices(schema: JsonSchema) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


class _Search(dict[Location, str]):
    """The problems found so far in one call's arguments.

    `settled` has the best reading of each union that was met, or nested unions would take exponential time.
    """

    def __init__(self, settled: dict[object, tuple[Any, Problems]]) -> None:
        self.settled = settled


class Repairer:
    """Brings values to the JSON types that a schema asks for. Bounds and the like are the validator's job."""

    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._options: dict[int, list[tuple[JsonSchema, frozenset[str]]]] = {}

    def repair(self, arguments: dict[str, Any]) -> tuple[dict[str, Any], Problems]:
        """The repaired arguments, and what could not be repaired. Objects that are not JSON data pass untouched."""
        problems = _Search({})
        return self._object(arguments, self._root, (), problems), problems

    def _alternatives(self, schema: Any) -> list[tuple[JsonSchema, frozenset[str]]]:
        """The branches of a schema, each with the JSON types that it takes."""
        if not isinstance(schema, dict):
            return [({}, _ANY)]
        if id(schema) not in self._options:
            self._options[id(schema)] = [({}, _ANY)]  # what a schema that is only a reference to itself gets
            branches = schema.get("anyOf") or schema.get("oneOf")
            if "$ref" in schema:
                found = self._alternatives(resolve(self._root, schema["$ref"]))
            elif branches and "type" not in schema:
                found = [option for branch in branches for option in self._alternatives(branch)]
            else:
                named = schema.get("type") or [_KINDS.get(type(choice), "string") for choice in _choices(schema)]
                kinds = frozenset([named] if isinstance(named, str) else named) or _ANY
                found = [(schema, kinds | {"integer"} if "number" in kinds else kinds)]
            self._options[id(schema)] = found
        return self._options[id(schema)]

    def _value(self, value: Any, schema: Any, at: Location, problems: _Search) -> Any:
        kind = _KINDS.get(type(value))
        if kind is None or len(problems) >= ENOUGH_PROBLEMS:
            return value
        options = self._alternatives(schema)
        if kind == "number" and _is_decimal(option for option, _ in options):
            if (meant := _exact(value)) is None:
                problems[at] = "has more digits than arrive exactly as a number. Send it as text, in quotes."
            return format(meant, "f") if meant is not None and type(value) is LongNumber else value
        fitting = [option for option, kinds in options if kind in kinds]
        if not fitting:
            wanted = frozenset().union(*(kinds for _, kinds in options))
            reread = _reread(value, wanted)
            if reread is None:
                problems[at] = f"must be {_describe(options)}, not {_show(value)}."
                return value
            return self._value(reread, schema, at, problems)
        if kind == "string":
            if all(option.get("format") in _DATED for option in fitting) and not re.match(r"\d{4}-\d\d-\d\d", value):
                sample = "2030-01-31" if fitting[0]["format"] == "date" else "2030-01-31T09:30:00Z"
                problems[at] = f"must be written in ISO 8601, like {sample}, not {_show(value)}."
            return value
        if kind != "array" and kind != "object":
            return value
        return self._best_reading(value, fitting, at, problems)

    def _best_reading(self, value: Any, options: list[JsonSchema], at: Location, problems: _Search) -> Any:
        """Repair a list or an object by the branch that needs the least change."""
        repair = self._array if isinstance(value, list) else self._object
        if len(options) == 1:
            return repair(value, options[0], at, problems)
        union = (at, *map(id, options))
        if union not in problems.settled:
            readings: list[tuple[Any, Problems]] = []
            for option in [option for option in options if _is_candidate(value, option)] or options:
                readings.append((repair(value, option, at, found := _Search(problems.settled)), found))
                if readings[-1] == (value, {}):
                    readings = readings[-1:]
                    break
            problems.settled[union] = min(readings, key=lambda reading: len(reading[1]))
        repaired, remaining = problems.settled[union]
        problems.update(remaining)
        return repaired

    def _array(self, items: Any, schema: JsonSchema, at: Location, problems: _Search) -> Any:
        leading, rest = schema.get("prefixItems", ()), schema.get("items")
        if not leading and not rest:
            return items
        if not leading and set(map(type, items)) <= self._needing_nothing(rest):
            return items
        return [
            self._value(item, leading[index] if index < len(leading) else rest, (*at, index), problems)
            for index, item in enumerate(items)
        ]

    def _needing_nothing(self, schema: Any) -> set[type]:
        """The Python types whose values never need repair under this schema."""
        taken = {kind for option, kinds in self._alternatives(schema) if "format" not in option for kind in kinds}
        may_need_repair: set[type] = {list, dict}
        if _is_decimal(option for option, _ in self._alternatives(schema)):
            may_need_repair |= {float, LongNumber}
        return {kind for kind, name in _KINDS.items() if name in taken} - may_need_repair

    def _object(self, members: Any, schema: JsonSchema, at: Location, problems: _Search) -> Any:
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        if "patternProperties" in schema:
            others = None
        repaired = {}
        for name, member in members.items():
            if name in properties:
                wants_default = member is None and name not in schema.get("required", ())
                if not wants_default or any("null" in kinds for _, kinds in self._alternatives(properties[name])):
                    repaired[name] = self._value(member, properties[name], (*at, name), problems)
            elif others is not False:
                repaired[name] = self._value(member, others, (*at, name), problems)
            elif len(problems) < ENOUGH_PROBLEMS:
                known = f"Use only: {', '.join(properties)}." if properties else "Send none."
                hint = did_you_mean(str(name), [other for other in properties if other not in members])
                problems[*at, name] = f"is not a known {'field' if at else 'argument'}.{hint} {known}"
        return repaired


def _is_candidate(value: Any, schema: JsonSchema) -> bool:
    """Whether an object has the fields and the tag of this branch of a union."""
    if not isinstance(value, dict):
        return True
    tags = {name: _choices(part) for name, part in schema.get("properties", {}).items() if isinstance(part, dict)}
    has_fields = all(name in value for name in schema.get("required", ()))
    return has_fields and all(value[name] in choices for name, choices in tags.items() if choices and name in value)


def _reread(value: Any, wanted: frozenset[str]) -> Any:
    """The one reading of `value` as a wanted type, or None. Nothing is ever reread as a string."""
    if isinstance(value, str):
        try:
            value = exact_data(value, from_json(value, allow_inf_nan=False))
        except ValueError:
            return None
        if not isinstance(value, str) and _KINDS[type(value)] in wanted:
            return value
    meant = _exact(value) if isinstance(value, float) and "integer" in wanted else None
    return int(meant) if meant is not None and meant == int(meant) else None  # 1e30 as written, not in binary


def _describe(options: list[tuple[JsonSchema, frozenset[str]]]) -> str:
    words: list[str] = []
    for option, kinds in options:
        if choices := _choices(option):
            words.append(f"one of {json.dumps(choices[:50], ensure_ascii=False)[1:-1]}")
        else:
            named = kinds - {"integer"} if "number" in kinds else kinds
            words += [_WORDS.get(kind, f"a {kind}") for kind in sorted(named)]
    return " or ".join(dict.fromkeys(words))


def _show(value: Any) -> str:
    """Name a wrong value without quoting text, which may be private."""
    if isinstance(value, str):
        return "text that is not valid JSON" if value.lstrip()[:1] in ("[", "{") else "this text"
    if isinstance(value, float) and (isinstance(value, LongNumber) or value.is_integer()):
        advice = " (write a whole number without a point)" if value.is_integer() else ""
        return str(getattr(value, "text", value))[:40] + advice
    return _WORDS[_KINDS[type(value)]] if isinstance(value, list | dict) else json.dumps(value)[:40]
