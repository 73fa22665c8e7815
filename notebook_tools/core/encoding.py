"""From whatever a tool returns to JSON, with figures set apart as images and data frames shown as tables."""

import base64
import io
import sys
from collections.abc import Collection, ItemsView, Iterator, KeysView, Mapping, ValuesView
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from notebook_tools.core.secrets import mask

TABLE_ROWS = 50
TABLE_COLUMNS = 60
_CELL_WIDTH = 500


@dataclass(frozen=True, repr=False)
class Image:
    """A picture in a result."""

    data: bytes
    mime_type: str = "image/png"

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()

    def __repr__(self) -> str:
        return f"Image({self.mime_type}, {len(self.data)} bytes)"


class Encoder:
    """Encodes one result, and keeps the images that it meets."""

    __slots__ = ("_drawn", "as_text", "images")

    def __init__(self) -> None:
        self.images: list[Image] = []
        self._drawn: list[object] = []
        self.as_text: object = None
        """The last object that had no JSON form but its text."""

    def encode(self, value: Any) -> str:
        try:
            return to_json(value, inf_nan_mode="null", fallback=self._convert).decode()
        except PydanticSerializationError:
            return to_json(
                _scrubbed(value), inf_nan_mode="null", fallback=lambda v: _scrubbed(self._convert(v))
            ).decode()

    def _convert(self, value: Any) -> Any:
        library = type(value).__module__.partition(".")[0]
        if is_frame(value):
            return records(value)
        if _is_instance(value, "pandas.io.formats.style", "Styler"):
            return records(value.data)
        if library == "pandas" and _is_missing(value):
            return None
        if _is_instance(value, "pandas", "Series"):
            return _series(value)
        if library == "numpy" and (kind := getattr(getattr(value, "dtype", None), "kind", "")) in ("M", "m"):
            unit = "D" if value.dtype == "M8[D]" else "us"  # in nanoseconds, they would become integers
            return value.astype(f"{kind}8[{unit}]").tolist()
        if library in ("numpy", "pandas", "array", "torch") and hasattr(value, "tolist"):
            plain = value.tolist()
            return float(value) if type(plain) is type(value) else plain  # a long double gives itself
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range | KeysView | ValuesView | ItemsView):
            return list(value)
        self.as_text = value
        return self._picture(_figure_of(value)) or str(value)

    def _picture(self, value: Any) -> str | None:
        """Keep an image of this, if it is one, and give its label. The axes and bars of one figure are one image."""
        number = next((n for n, drawn in enumerate(self._drawn, 1) if drawn is value), None)
        if number is None and (image := _as_image(value)):
            self._drawn.append(value)
            self.images.append(image)
            number = len(self.images)
        return f"[image {number}]" if number else None


def _scrubbed(value: Any) -> Any:
    """Replace the few values that pydantic takes for its own and then cannot write."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key if isinstance(key, int) else str(_scrubbed(key)): _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_scrubbed(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: _scrubbed(getattr(value, field.name)) for field in fields(value)}
    if _is_instance(value, "pydantic", "BaseModel"):
        return _scrubbed(value.model_dump(by_alias=True))
    if isinstance(value, Iterator):  # the first attempt has used it up
        raise ValueError("a generator inside it failed, or gave something that has no JSON form")
    return None if _is_missing(value) else value


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the tool does not use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def _figure_of(value: Any) -> Any:
    """The matplotlib figure that this is a part of, or else the value itself."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is not None and value is pyplot and pyplot.get_fignums():
        return pyplot.gcf()
    if type(value).__module__.startswith(("matplotlib", "seaborn", "mpl_toolkits")) and hasattr(value, "figure"):
        return value.figure
    return value


def _as_image(value: Any) -> Image | None:
    buffer = io.BytesIO()
    if _is_instance(value, "PIL.Image", "Image"):
        (value if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else value.convert("RGBA")).save(buffer, "PNG")
    elif _is_instance(value, "matplotlib.figure", "Figure"):
        value.savefig(buffer, format="png", bbox_inches="tight")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)  # pyplot would keep every call's figure alive
    elif _is_instance(value, "IPython.core.display", "Image") and isinstance(value.data, bytes):
        return Image(value.data, f"image/{value.format}")
    else:
        return None
    return Image(buffer.getvalue())


def is_frame(value: object) -> bool:
    return _is_instance(value, "pandas", "DataFrame")


def _is_unlabelled(index: Any) -> bool:
    """Whether an index only counts positions. Other whole numbers may be years or ids, so they are kept."""
    return bool(index.names == [None] and index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def _nulled(data: Any) -> Any:
    return data.astype(object).where(data.notna(), None)


def _series(series: Any) -> Any:
    """A list if its labels are only positions, else a dict by label, or rows where labels repeat or have levels."""
    labels = series.index
    if _is_unlabelled(labels):
        return _nulled(series).tolist()
    return _nulled(series).to_dict() if labels.is_unique and labels.nlevels == 1 else records(series.to_frame())


def _flattened(frame: Any) -> Any:
    """The frame with a meaningful index as columns, and with one distinct text for each column's name."""
    if not _is_unlabelled(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    names: dict[str, None] = {}
    for position, column in enumerate(frame.columns):
        name = " ".join(map(str, column)).strip() if isinstance(column, tuple) else str(column)
        names[f"{name}.{position}" if name in names else name] = None
    return frame.set_axis(list(names), axis="columns")


def records(frame: Any) -> list[dict[str, Any]]:
    """A frame's rows, as dicts."""
    return _nulled(_flattened(frame)).to_dict("records")  # type: ignore[no-any-return]


def table(frame: Any, secrets: Collection[str], width: int) -> str:
    """The start of a frame as CSV of at most about `width` characters, and how much was left out."""

    def cell(value: Any) -> str:
        text = "" if value is None else mask(str(value), secrets)
        return text if len(text) <= _CELL_WIDTH else text[:_CELL_WIDTH] + "…"

    total, columns = frame.shape
    shown = _nulled(_flattened(frame.iloc[:TABLE_ROWS, :TABLE_COLUMNS])).map(cell).rename(columns=cell)
    while len(text := shown.to_csv(index=False, lineterminator="\n")) > width and len(shown) > 1:
        shown = shown.iloc[: len(shown) // 2]
    notes = []
    if total > len(shown):
        notes.append(f"[{len(shown)} of {total} rows shown; {total - len(shown)} left out]")
    elif not total:
        notes.append("[no rows]")
    if columns > TABLE_COLUMNS:
        notes.append(f"[{TABLE_COLUMNS} of {columns} columns shown]")
    return "\n".join([text.rstrip("\n"), *notes])
