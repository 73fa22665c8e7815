"""Reading the cases of an evaluation from lists, data frames, JSON Lines and CSV."""

import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from notebook_tools.agents.evaluation.spreadsheets import Cell, rows_of
from notebook_tools.core.definition import Definition
from notebook_tools.core.errors import ToolError, did_you_mean

# What may stand between values: blank lines, comments, code fences, and the byte order marks of joined files.
_BETWEEN = re.compile(r"(?:[\s\ufeff]+|(?:#|//|```).*)*+")
_LINE_END = re.compile(r"[ \t]*,?[ \t]*(?=$|#|//)", re.MULTILINE)
_NUMBERS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}  # NaN is how pandas says "missing"
_INPUT_KEYS = ("input", "inputs", "arguments", "prompt")
EXPECTED_KEYS = ("expected", "expected_output", "expected_outputs")
ANSWER_KEYS = ("answer", "expected_answer", "expected_answers")


def read_items(source: Any, what: str, root: Path) -> list[Any]:
    """The items of a list, a column, a data frame (a dict for each row) or a file. A missing cell is None."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        return _read_file(path if path.exists() else root / path, what)
    if hasattr(source, "notna"):  # pandas
        cells = source.astype(object).where(source.notna(), None)
        if hasattr(cells, "columns") and not cells.columns.is_unique:
            raise ToolError(f"{what} has two columns of one name. Rename or drop one.")
        return list(cells.to_dict("records") if hasattr(cells, "columns") else cells)
    if hasattr(source, "to_dicts"):  # polars
        return list(source.to_dicts())
    if isinstance(source, Mapping | set | frozenset | bytes) or not isinstance(source, Iterable):
        raise ToolError(
            f"{what} takes a list with an item for each case, a DataFrame or the path of a JSON Lines or CSV file."
        )
    return list(source)


def _read_file(path: Path, what: str) -> list[Any]:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet"):
        raise ToolError(f"{path.name} is not text. Save it as CSV, or read it with pandas and pass that as {what}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ToolError(f'{path} is not UTF-8 text. Save it as UTF-8; in Excel, as "CSV UTF-8".') from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ToolError(f"{what} names a file that cannot be read ({reason}). For one case, pass a list.") from None
    if path.suffix.lower() in (".csv", ".tsv"):
        return rows_of(text, path)
    items = _documents(text, path)
    # One list, and nothing else, is how a program that writes plain JSON saves its cases.
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def _documents(text: str, path: Path) -> list[Any]:
    """The JSON values in a text, whether each has one line or several."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_constant=_NUMBERS.get)
    items: list[Any] = []
    at = _BETWEEN.match(text).end()  # type: ignore[union-attr]
    while at < len(text):
        try:
            item, end = decoder.raw_decode(text, at)
            if not (rest := _LINE_END.match(text, end)):
                raise json.JSONDecodeError("More follows the value", text, end)
        except (ValueError, RecursionError) as error:
            first = text.count("\n", 0, at) + 1
            line, problem = getattr(error, "lineno", first), getattr(error, "msg", error)
            place = f"line {line}" if line == first else f"line {line}, in the value from line {first}"
            raise ToolError(
                f"{path}, {place}: not valid JSON ({problem}). Correct it; a line holds one case."
            ) from None
        items.append(item)
        at = _BETWEEN.match(text, rest.end()).end()  # type: ignore[union-attr]
    return items


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"it has {next(name for name in names if names.count(name) > 1)!r} twice")
    return members


def split_rows(
    rows: list[Any], column: str | None, parameters: Collection[str], usual: Collection[str], empty: Any
) -> tuple[list[Any], list[Any]]:
    """Split one column off the rows. Returns the rows without it, and its values.

    With no `column`, the first of `usual` that the rows have and that is not among `parameters` is taken. `empty`
    stands for a value that is not given.
    """
    keys = dict.fromkeys(key for row in rows if isinstance(row, Mapping) for key in row)
    column = column or next((key for key in usual if key in keys and key not in parameters), None)
    if column is None:
        return rows, [empty] * len(rows)
    inputs, expected = [], []
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping) and empty is None:
            row = {column: None, **row}
        if not isinstance(row, Mapping) or column not in row:
            hint = did_you_mean(column, map(str, row)) if isinstance(row, Mapping) else ""
            raise ToolError(f"Case {number} has no {column!r}, which is to hold the expected value.{hint}")
        inputs.append({key: value for key, value in row.items() if key != column})
        expected.append(empty if isinstance(row[column], Cell) and not row[column].strip() else row[column])
    return inputs, expected


def unwrapped(given: Any, parameters: Collection[str]) -> Any:
    """The value in a one-key row such as `{"input": ...}`, unless that key is a parameter's name; else `given`."""
    if isinstance(given, Mapping) and len(given) == 1:
        [key] = given
        if key in _INPUT_KEYS and key not in parameters:
            return given[key]
    return given


class ArgumentMaker:
    """Makes a tool's arguments from an input: a dict of them, or the value of its only required argument."""

    def __init__(self, definition: Definition) -> None:
        schema = definition.parameters
        self._tool, self._properties = definition.name, schema.get("properties", {})
        required = schema.get("required") or list(self._properties)[:1]
        self._only = required[0] if len(required) == 1 else None
        self._takes_object = self._only is not None and self._properties[self._only].get("type") == "object"

    def __call__(self, given: Any) -> Any:
        given = unwrapped(given, self._properties)
        if isinstance(given, Cell):
            given = self._read(self._only, given)
        elif isinstance(given, Mapping) and any(isinstance(value, Cell) for value in given.values()):
            given = {name: self._read(name, cell) for name, cell in given.items() if cell}
        if hasattr(type(given), "model_fields") and not self._takes_object:  # the input model of a subclass
            return given.model_dump(by_alias=True, exclude_unset=True)
        if isinstance(given, Mapping) and not (self._takes_object and self._only not in given):
            return given
        if self._only is not None:
            return {self._only: given}
        if given is None and not self._properties:
            return {}
        shape = ", ".join(f'"{name}": ...' for name in self._properties)
        raise ToolError(f"{self._tool} cannot be given a single value. Write each input as a dict: {{{shape}}}.")

    def _read(self, name: str | None, cell: Cell) -> Any:
        """A CSV cell as the value of a parameter. It stays text if the parameter takes text, so 007 keeps its zeros."""
        schema = self._properties.get(name, {})
        takes_text = any(form.get("type") == "string" for form in (schema, *schema.get("anyOf", ())))
        return str(cell) if takes_text else cell.as_data()
