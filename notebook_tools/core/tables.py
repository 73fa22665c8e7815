"""Tables of any library: their rows as JSON data, and their start as text for a model."""

import csv
import io
import sys
from collections.abc import Callable, Sequence
from typing import Any

from notebook_tools.core.extras import is_instance

TABLE_ROWS = 50
TABLE_COLUMNS = 60
MAX_LAZY_ROWS = 1_000_000
_CELL_WIDTH = 500
_NOT_FOR_NARWHALS = frozenset({"builtins", "datetime", "decimal", "numpy", "pandas", "pydantic", "__main__"})


class Table:
    """A data frame that has been computed, as it is now.

    Attributes:
        shape: How many rows and columns it has.
    """

    def __init__(self, frame: Any, *, is_pandas: bool) -> None:
        self._frame, self._is_pandas, self.shape = frame, is_pandas, frame.shape

    def records(self) -> list[dict[str, Any]]:
        """Its rows, as dicts."""
        if self._is_pandas:
            return _nulled(_flattened(self._frame)).to_dict("records")  # type: ignore[no-any-return]
        return self._frame.rows(named=True)  # type: ignore[no-any-return]

    def text(self, cell: Callable[[str, Any], str], width: int) -> str:
        """Its start as CSV of at most about `width` characters, and how much was left out.

        `cell` gives the text of a value, from its column's name and itself.
        """
        (total, columns), (names, rows) = self.shape, self._start()
        lines = [_line([cell("", name) for name in names])]
        lines += [_line([cell(name, value) for name, value in zip(names, row, strict=True)]) for row in rows]
        while sum(map(len, lines)) > width and len(lines) > 2:
            lines = lines[: 1 + (len(lines) - 1) // 2]
        shown = len(lines) - 1
        if total > shown:
            lines.append(f"[{shown} of {total} rows shown; {total - shown} left out]")
        elif not total:
            lines.append("[no rows]")
        if columns > TABLE_COLUMNS:
            lines.append(f"[{TABLE_COLUMNS} of {columns} columns shown]")
        return "\n".join(lines)

    def _start(self) -> tuple[list[str], Sequence[Sequence[Any]]]:
        if self._is_pandas:
            start = _nulled(_flattened(self._frame.iloc[:TABLE_ROWS, :TABLE_COLUMNS]))
            return list(start.columns), start.to_numpy().tolist()
        start = self._frame.head(TABLE_ROWS)[:, :TABLE_COLUMNS]
        return start.columns, start.rows()


def as_table(value: Any) -> Table | None:
    """A frame of pandas, or of any library that narwhals knows; None for anything else. A lazy one is computed."""
    if is_instance(value, "pandas", "DataFrame"):
        return Table(value.copy(deep=False), is_pandas=True)
    library = type(value).__module__.partition(".")[0]
    if library in _NOT_FOR_NARWHALS or not any(hasattr(type(value), name) for name in ("columns", "schema")):
        return None
    import narwhals

    if library == "pyarrow" and type(value).__name__ == "RecordBatch":
        value = sys.modules["pyarrow"].Table.from_batches([value])
    frame = narwhals.from_native(value, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        frame = frame.head(MAX_LAZY_ROWS + 1).collect()
        if len(frame) > MAX_LAZY_ROWS:
            raise ValueError(f"its query gives more than the limit of {MAX_LAZY_ROWS} rows")
    return Table(frame.clone(), is_pandas=False) if isinstance(frame, narwhals.DataFrame) else None


def series_data(series: Any) -> Any:
    """A list if its labels are only positions, else a dict by label, or rows where labels repeat or have levels."""
    labels = series.index
    if _is_unlabelled(labels):
        return _nulled(series).tolist()
    is_keyed = labels.is_unique and labels.nlevels == 1
    return _nulled(series).to_dict() if is_keyed else Table(series.to_frame(), is_pandas=True).records()


def _line(cells: list[str]) -> str:
    buffer = io.StringIO()
    cut = (text if len(text) <= _CELL_WIDTH else text[:_CELL_WIDTH] + "…" for text in cells)
    csv.writer(buffer, lineterminator="\n").writerow(cut)
    return buffer.getvalue()[:-1]


def _is_unlabelled(index: Any) -> bool:
    """Whether an index only counts positions. Other whole numbers may be years or ids, so they are kept."""
    return bool(index.names == [None] and index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def _nulled(data: Any) -> Any:
    return data.astype(object).where(data.notna(), None)


def _flattened(frame: Any) -> Any:
    """The frame with a meaningful index as columns, and with one distinct text for each column's name."""
    if not _is_unlabelled(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names: dict[str, None] = {}
    for position, column in enumerate(frame.columns):
        name = " ".join(map(str, column)).strip() if isinstance(column, tuple) else str(column)
        names[f"{name}.{position}" if name in names else name] = None
    return frame.set_axis(list(names), axis="columns")
