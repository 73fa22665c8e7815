"""Keeping the check's process from changing anything, and noting what its code tries.

This sees what goes through Python, sqlite and DuckDB. Where bubblewrap works, it stops all the rest as well.
"""

from __future__ import annotations

import gc
import os
import re
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.util import find_spec
from types import FrameType, ModuleType
from typing import Any

from notebook_tools.publishing.check.messages import Finding, Run
from notebook_tools.publishing.modules import is_library

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_CHANGES = {  # for each audit event, the positions of the paths that it changes
    **dict.fromkeys(("os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.utime"), (0,)),
    "shutil.rmtree": (0,),
    "os.link": (1,),
    "os.symlink": (1,),
    "os.rename": (0, 1),
}
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.startfile")
_CONNECTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname")
_CACHE = re.compile(r"[/\\](\.?[cC]aches?|__pycache__|\.config|\.?matplotlib|\.keras|site-packages)([/\\]|$)").search
_HTTP_READ = (b"GET ", b"HEAD ", b"OPTIONS ", b"CONNECT ", b"\x16\x03")
_HTTP = re.compile(rb"[A-Z]+ \S+ HTTP/").match
_LONGEST_SILENCE = 300  # seconds, of a server that is being read
_LARGEST_COPY = 2_000_000_000


class Forbidden(PermissionError):
    """Raised in place of what the check does not allow."""


class Guard:
    """Once made, it holds for the rest of the process.

    Attributes:
        run: Where to note what the running code does.
        network: `none`; `http`, for requests that only read; or `any`.
    """

    def __init__(self, has_network: bool) -> None:
        self.run, self.finding = Run(), Finding()
        self.network, self._has_network = "http", has_network
        self._free = (os.path.realpath(tempfile.gettempdir()) + os.sep, "/dev/", os.devnull)
        socket.setdefaulttimeout(_LONGEST_SILENCE)
        sys.addaudithook(self._audit)
        self._wrap(os.environ.__class__, "__getitem__", self._variable)
        self._wrap(socket.socket, "send", self._send)
        self._wrap(socket.socket, "sendall", self._send)
        sys.meta_path.insert(
            0,
            _AfterImport({"ssl": self._watch_ssl, "sqlite3.dbapi2": self._watch_sqlite, "duckdb": self._watch_duckdb}),
        )

    def end_network(self) -> None:
        """From now on nothing is sent, also where set-up has left a connection open."""
        if self.network != "none" and self._has_network:
            for each in (each for each in gc.get_objects() if type(each).__name__ in ("socket", "SSLSocket")):
                with suppress(OSError, AttributeError):
                    each.shutdown(socket.SHUT_RDWR) if each.family != socket.AF_UNIX else None
        self.network = "none"

    def _forbid(self, what: str, *, is_incidental: bool = False) -> None:
        """A library that fails to fill a cache carries on, and has done nothing that a load must not repeat."""
        if not is_incidental and not _is_importing():
            self.run.forbidden = self.run.forbidden or what
        raise Forbidden(f"The check does not let code {what}")

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            if args[2] & _WRITING:
                self._change(args[0])
            elif not _is_importing():
                self.run.files.add(os.path.abspath(os.fsdecode(args[0])))
        elif event in _CHANGES and not (event == "os.mkdir" and os.path.isdir(args[0])):
            for position in _CHANGES[event]:
                self._change(args[position])
        elif event in _STARTS:
            self._forbid("start a program", is_incidental=is_library(_caller()))
        elif event in _CONNECTS:
            self.run.wants_network |= not self._has_network and self.network != "none"
            if self.network == "none" or not self._has_network:
                self._forbid("use the network")
        elif event == "socket.bind" and isinstance(args[1], tuple):
            self._forbid("start a server")
        elif event == "pickle.find_class":
            self.finding.modules.add(args[0])

    def _change(self, place: Any) -> None:
        path = "" if isinstance(place, int) else os.path.realpath(os.fsdecode(place))
        if path and not (path + os.sep).startswith(self._free):
            self._forbid(f"write {os.path.basename(path)}", is_incidental=bool(_CACHE(path)) and is_library(_caller()))

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))

    def _variable(self, original: Any, environ: Any, name: str) -> Any:
        if not _is_importing() and sys._getframe(2).f_code.co_name != "__iter__":
            self.finding.variables.add(name)
        return original(environ, name)

    def _send(self, original: Any, channel: Any, data: Any, *args: Any) -> Any:
        start = bytes(data[:2000])
        is_local = getattr(channel, "family", None) == getattr(socket, "AF_UNIX", 0) and not channel.getpeername()
        is_allowed = (self.network == "any" and not _HTTP(start)) or (
            self.network != "none" and start.startswith(_HTTP_READ)
        )
        if start and not (is_local or is_allowed):
            self._forbid("use the network" if self.network == "none" else "send a request that may change something")
        return original(channel, data, *args)

    def _watch_ssl(self, ssl: ModuleType) -> None:
        for owner, name in ((ssl.SSLSocket, "send"), (ssl.SSLSocket, "write"), (ssl.SSLObject, "write")):
            self._wrap(owner, name, self._send)

    def _watch_sqlite(self, sqlite: ModuleType) -> None:
        reading = {sqlite.SQLITE_SELECT, sqlite.SQLITE_READ, sqlite.SQLITE_FUNCTION, sqlite.SQLITE_RECURSIVE}
        reading |= {sqlite.SQLITE_TRANSACTION, sqlite.SQLITE_SAVEPOINT}

        def connect(original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
            file = os.fsdecode(database).removeprefix("file:").partition("?")[0]
            is_in_memory = not file or "memory" in os.fsdecode(database).rpartition("/")[2]
            if not is_in_memory and not os.path.exists(file):
                raise FileNotFoundError(f"No such file or directory: {file!r}")

            def authorize(action: int, first: str | None, second: str | None, schema: str | None, _: object) -> int:
                is_setting = action == sqlite.SQLITE_PRAGMA and (
                    second is None or first not in ("user_version", "application_id")
                )
                is_private = (
                    schema == "temp" or first == "sqlite_master" or (is_in_memory and action != sqlite.SQLITE_ATTACH)
                )
                if action == sqlite.SQLITE_PRAGMA and first == "journal_mode" and second:
                    return int(sqlite.SQLITE_IGNORE)
                if (
                    action in reading
                    or is_setting
                    or is_private
                    or (action == sqlite.SQLITE_ATTACH and first in ("", ":memory:"))
                ):
                    return int(sqlite.SQLITE_OK)
                self.run.forbidden = self.run.forbidden or "change a database"
                return int(sqlite.SQLITE_DENY)

            if (not is_in_memory and os.path.exists(f"{file}-wal") != os.path.exists(f"{file}-shm")) or _is_idle_wal(
                file
            ):
                database, kwargs = (
                    f"file:{file}?immutable=1",
                    {**kwargs, "uri": True},
                )  # or it would make files beside it
            connection = original(database, *args, **kwargs)
            connection.set_authorizer(authorize)
            return connection

        self._wrap(sqlite, "connect", connect)
        if "connect" in vars(sys.modules["sqlite3"]):
            sys.modules["sqlite3"].connect = sqlite.connect  # type: ignore[attr-defined]

    def _watch_duckdb(self, duckdb: ModuleType) -> None:
        copies: dict[str, str] = {}

        def connect(
            original: Any, database: Any = ":memory:", read_only: bool = False, *args: Any, **kwargs: Any
        ) -> Any:
            file = os.fspath(database)
            if not file or file.startswith(":"):
                return original(database, read_only, *args, **kwargs)
            try:
                return original(copies.get(file, file), True, *args, **kwargs)
            except duckdb.IOException as error:
                if "lock" not in str(error):
                    raise
                self.finding.locked.add(file)
                if os.path.getsize(file) > _LARGEST_COPY:
                    raise
            copies[file] = os.path.join(tempfile.mkdtemp(), os.path.basename(file))
            for suffix in (suffix for suffix in ("", ".wal") if os.path.exists(file + suffix)):
                shutil.copyfile(file + suffix, copies[file] + suffix)
            return original(copies[file], True, *args, **kwargs)

        self._wrap(duckdb, "connect", connect)


def _is_idle_wal(file: str) -> bool:
    """Whether a sqlite file keeps a write-ahead log when it is open, and nobody has it open."""
    with suppress(OSError), open(file, "rb") as stream:
        return stream.read(20)[18:] == b"\x02\x02" and not os.path.exists(f"{file}-wal")
    return False


class _AfterImport(MetaPathFinder):
    """Calls a function on a module once it has been imported, so that a check pays only for what it uses."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions
        for name in actions.keys() & sys.modules.keys():
            actions.pop(name)(sys.modules[name])

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        action = self._actions.pop(name, None)
        spec = find_spec(name) if action else None
        if action and spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), action(module))  # type: ignore[method-assign, assignment]
            self._actions[name] = action  # this may be only a question whether it is there
        return spec


def frames() -> list[FrameType]:
    """The calls under way on this thread, innermost first."""
    found: list[FrameType] = [sys._getframe(1)]
    while back := found[-1].f_back:
        found.append(back)
    return found


def _is_importing() -> bool:
    """Whether a library is being imported. What the author's own modules do as they load is the author's."""
    loading = (frame.f_globals.get("__name__") for frame in frames() if frame.f_code.co_name == "<module>")
    name = next(loading, "__main__")
    return (name != "__main__" and is_library(name)) or frames()[2].f_code.co_filename.startswith("<frozen importlib")


def _caller() -> str:
    """The innermost module on the stack that is neither Python's nor this one."""
    names = (str(frame.f_globals.get("__name__")) for frame in frames())
    return next(
        (name for name in names if name != __name__ and name.partition(".")[0] not in sys.stdlib_module_names), ""
    )
