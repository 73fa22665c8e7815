"""Objects that hold named fields: database rows, objects of an ORM, and the classes of other model libraries."""

import json
import sys
from types import SimpleNamespace
from typing import Any


def as_record(value: Any) -> dict[Any, Any] | None:
    """The fields of such an object, or None for any other."""
    kind = type(value)
    if hasattr(kind, "__mapper__"):
        return _mapped(value, ())
    if hasattr(kind, "_mapping"):  # SQLAlchemy's row
        return dict(value._mapping)
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__") and not hasattr(kind, "shape"):
        return _by_name(list(value.keys()), value) if kind.__module__ == "sqlite3" else dict(value)
    if hasattr(kind, "cursor_description"):  # pyodbc's row
        return _by_name([column[0] for column in value.cursor_description], value)
    if hasattr(kind, "__fields__") and hasattr(kind, "__config__"):  # pydantic 1
        return json.loads(value.json(by_alias=True))  # type: ignore[no-any-return]
    names = [field.name for field in getattr(kind, "__attrs_attrs__", ())] or getattr(kind, "__struct_fields__", [])
    django = getattr(getattr(kind, "_meta", None), "concrete_fields", ())
    if names := names or [field.attname for field in django]:
        return {name: getattr(value, name) for name in names if not name.startswith("_")}
    return dict(vars(value)) if isinstance(value, SimpleNamespace) else None


def _by_name(names: list[str], row: Any) -> dict[str, Any]:
    """A row as a dict. A name that repeats, as after a join, gets its position added."""
    fields: dict[str, Any] = {}
    for position, (name, cell) in enumerate(zip(names, row, strict=True)):
        fields[f"{name}.{position}" if name in fields else name] = cell
    return fields


def _mapped(instance: Any, around: tuple[Any, ...]) -> dict[str, Any]:
    """An SQLAlchemy object's columns and loaded relationships, except those that lead back to an outer object."""
    state, around = sys.modules["sqlalchemy"].inspect(instance), (*around, instance)
    fields = {column.key: getattr(instance, column.key) for column in state.mapper.column_attrs}
    for relationship in state.mapper.relationships:
        if relationship.key in state.unloaded:
            continue
        held = getattr(instance, relationship.key)
        related = list(held.values() if isinstance(held, dict) else held) if relationship.uselist else [held]
        if not any(each is outer for each in related for outer in around):
            forms = [each and _mapped(each, around) for each in related]
            fields[relationship.key] = forms if relationship.uselist else forms[0]
    return fields
