"""Cases in a CSV file, as a spreadsheet saves it. Every cell is text until it is known what it is compared with."""

import csv
import io
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.core.errors import ToolError

_has_decimal_comma = re.compile(r"-?\d+,\d+(E[+-]?\d+)?").fullmatch


class Cell(str):
    """The text of a CSV cell. `has_decimal_comma` is true in a file whose columns are separated by semicolons."""

    has_decimal_comma = False

    def as_data(self) -> Any:
        """The cell parsed as a number, a boolean or other JSON; its text if it is none of those."""
        text = self.strip()
        text = text.replace(",", ".") if self.has_decimal_comma and _has_decimal_comma(text) else text
        with suppress(ValueError):
            return json.loads(text.lower() if text.lower() in ("true", "false") else text)
        return str(self)


def rows_of(text: str, path: Path) -> list[dict[str, Cell]]:
    """A dict for each row that is not blank. An empty cell is the empty text."""
    stated = re.match(r"sep=(.)\r?\n", text)
    text = text[stated.end() :] if stated else text
    first = re.sub(r'"[^"]*"', "", text.lstrip("\r\n").partition("\n")[0])
    delimiter = stated[1] if stated else max(",;\t", key=first.count)
    reader, rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), []
    filled = (cells for cells in reader if any(map(str.strip, cells)))
    try:
        names = [name.strip() for name in next(filled, [])]
        if repeated := next((name for name in names if name and names.count(name) > 1), None):
            raise csv.Error(f"it has two columns named {repeated!r}")
        for cells in filled:
            if any(cell.strip() for place, cell in enumerate(cells) if place >= len(names) or not names[place]):
                raise csv.Error(f"a cell is under no heading. Put quotes around text that holds {delimiter!r}")
            padded = [*cells, *[""] * len(names)]
            rows.append({name: _cell(cell, delimiter) for name, cell in zip(names, padded, strict=False) if name})
    except csv.Error as error:
        raise ToolError(f"{path}, line {reader.line_num + bool(stated)}: {error}. Correct it.") from None
    return rows


def _cell(text: str, delimiter: str) -> Cell:
    cell = Cell(text)
    cell.has_decimal_comma = delimiter == ";"
    return cell
