"""Comparing and saving connections to sqlite, DuckDB and SQLAlchemy.

An in-memory database counts as part of its connection's value. For a database on disk, only the path does.
"""

from __future__ import annotations

import hashlib
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

Reduced = tuple[Callable[..., Any], tuple[Any, ...]]


def _is_instance(value: object, module: str, kind: str) -> bool:
    """Whether a value is an instance of `module.kind`, without importing the module."""
    return module in sys.modules and issubclass(type(value), getattr(sys.modules[module], kind))


def connection_of(value: Any) -> Any:
    """The sqlite or DuckDB connection, or the engine, behind a connection, a cursor or a session; else None."""
    if _is_instance(value, "sqlite3", "Cursor"):
        return value.connection
    if _is_instance(value, "sqlalchemy.orm", "Session"):
        return connection_of(value.bind)
    if _is_instance(value, "sqlalchemy", "Connection"):
        return value.engine
    kinds = (("sqlite3", "Connection"), ("duckdb", "DuckDBPyConnection"), ("sqlalchemy", "Engine"))
    return value if any(_is_instance(value, *kind) for kind in kinds) else None


def _file_of(connection: Any) -> str | None:
    """The path of a connection's database; empty for one in memory, and None for one on a server."""
    if _is_instance(connection, "sqlalchemy", "Engine"):
        file = connection.url.database or ""
        is_local = connection.url.get_backend_name() in ("sqlite", "duckdb")
        return ("" if "memory" in file else file) if is_local else None
    with closing(connection.cursor()) as cursor:
        if _is_instance(connection, "sqlite3", "Connection"):
            cursor.row_factory = None
            return str(cursor.execute("pragma database_list").fetchone()[2])
        query = "select path from duckdb_databases() where database_name = current_database()"
        return str(cursor.execute(query).fetchone()[0] or "")


def is_in_memory(value: object) -> bool:
    """Whether a value is a connection to a database inside this process."""
    with suppress(Exception):  # it is closed, or belongs to another thread
        return (connection := connection_of(value)) is not None and _file_of(connection) == ""
    return False


def has_uncommitted_changes(value: object) -> bool:
    """Whether a connection sees rows in a sqlite file that no other process does."""
    with suppress(Exception):
        return _is_instance(connection := connection_of(value), "sqlite3", "Connection") and bool(
            connection.in_transaction and _file_of(connection)
        )
    return False


def contents(connection: Any) -> list[Any]:
    """The data by which to fingerprint a connection. It covers the tables only of an in-memory database."""
    if _file_of(connection) != "":
        return [getattr(connection, "row_factory", None)]
    if _is_instance(connection, "duckdb", "DuckDBPyConnection"):
        with closing(connection.cursor()) as cursor:
            tables = cursor.execute("select schema_name, table_name, sql from duckdb_tables() order by all").fetchall()
            names = ['"{}"."{}"'.format(*(part.replace('"', '""') for part in table[:2])) for table in tables]
            sums = [cursor.execute(f"select sum(hash(rowid, t)) from {name} t").fetchone() for name in names]
            return [tables, sums, cursor.execute("select view_name from duckdb_views order by all").fetchall()]
    inner, digest = _sqlite_in(connection), hashlib.sha256()
    with closing(_sqlite(":memory:", _image_of(inner), {})) as copy:  # which has none of the author's row factories
        for line in copy.iterdump():
            digest.update(line.encode(errors="replace"))
    return [digest.hexdigest(), inner.row_factory]


def _sqlite_in(connection: Any) -> Any:
    if not _is_instance(connection, "sqlalchemy", "Engine"):
        return connection
    if _is_instance(connection.pool, "sqlalchemy", "StaticPool"):  # handing its connection back would roll it back
        return connection.pool.connection.dbapi_connection
    with closing(connection.raw_connection()) as borrowed:
        return borrowed.dbapi_connection


def _image_of(connection: Any) -> bytes:
    with closing(connection.cursor()) as cursor:
        cursor.row_factory = None
        return bytes(connection.serialize()) if cursor.execute("pragma page_count").fetchone()[0] else b""


def reduced(connection: Any) -> Reduced:
    """How to pickle a connection: with its data if that is in memory, and else as the place to open."""
    file = _file_of(connection)
    place = Path(file).absolute() if file else ":memory:"
    if file is None:
        raise TypeError("it is connected to a server")
    if _is_instance(connection, "sqlalchemy", "Engine"):
        return _engine, (connection.url.drivername, place, b"" if file else _image_of(_sqlite_in(connection)))
    if _is_instance(connection, "sqlite3", "Connection"):
        settings = {name: getattr(connection, name) for name in ("row_factory", "text_factory", "isolation_level")}
        return _sqlite, (place, b"" if file else _image_of(connection), settings)
    if file:
        return _duckdb, (place, {})
    with tempfile.TemporaryDirectory() as folder, closing(connection.cursor()) as cursor:
        cursor.execute(f"export database '{folder}'")  # as text, in which a secret can be looked for
        return _duckdb, (
            place,
            {each.name: each.read_bytes().replace(folder.encode(), b"") for each in sorted(Path(folder).iterdir())},
        )


# Saved pickles refer to the next three functions by name.
def _sqlite(place: Path | str, image: bytes, settings: dict[str, Any]) -> Any:
    import sqlite3

    connection = sqlite3.connect(place, check_same_thread=False)
    if image:
        connection.deserialize(image)
    for name, setting in settings.items():
        setattr(connection, name, setting)
    return connection


def _duckdb(place: Path | str, exported: dict[str, bytes]) -> Any:
    import duckdb

    connection = duckdb.connect(str(place))
    with tempfile.TemporaryDirectory() as folder:
        for name, content in exported.items():
            Path(folder, name).write_bytes(content)
        if exported:
            connection.execute(f"import database '{folder}'")
    return connection


def _engine(driver: str, place: Path | str, image: bytes) -> Any:
    import sqlalchemy

    if isinstance(place, Path):
        return sqlalchemy.create_engine(sqlalchemy.URL.create(driver, database=str(place)))
    connection = _sqlite(place, image, {})
    return sqlalchemy.create_engine("sqlite://", creator=lambda: connection, poolclass=sqlalchemy.StaticPool)
