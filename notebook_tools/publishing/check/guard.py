"""Keeping the check's process from changing anything, and recording what its code attempts.

This sees what goes through Python, sqlite and DuckDB. Where bubblewrap works, the sandbox stops everything else.
"""

from __future__ import annotations

import gc
import os
import re
import shutil
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from urllib.parse import quote

from notebook_tools.publishing.check.messages import Execution, Observation
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.slicing.effects import is_in_memory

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
    """Hooks that block writes, subprocesses and network use. Once installed, they stay for the rest of the process.

    Attributes:
        run: Where to record what the running code does.
        finding: Where to record the modules, environment variables and locked databases that the current tool uses.
        network: What may be sent: `none`; `http`, for requests that only read; or `any`.
    """

    def __init__(self, has_network: bool) -> None:
        self.run, self.finding = Execution(), Observation()
        self.network, self._has_network = "http", has_network
        self._writable = (os.path.realpath(tempfile.gettempdir()) + os.sep, "/dev/", os.devnull)
        socket.setdefaulttimeout(_LONGEST_SILENCE)
        sys.addaudithook(self._audit)
        self._wrap(os.environ.__class__, "__getitem__", self._record_variable)
        self._wrap(socket.socket, "send", self._check_send)
        self._wrap(socket.socket, "sendall", self._check_send)
        self._copies: dict[str, str] = {}
        duckdb = partial(self._wrap, name="connect", around=self._connect_duckdb)
        sys.meta_path.insert(
            0, _AfterImport({"ssl": self._watch_ssl, "sqlite3.dbapi2": self._watch_sqlite, "duckdb": duckdb})
        )

    def end_network(self) -> None:
        """Forbid all network use from now on, and shut down the connections that set-up has left open."""
        if self.network != "none" and self._has_network:
            sockets = (each for each in gc.get_objects() if issubclass(type(each), socket.socket))
            for each in (each for each in sockets if each.family != getattr(socket, "AF_UNIX", None)):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
        self.network = "none"

    def _forbid(self, what: str, *, is_incidental: bool = False) -> None:
        """Raise `Forbidden`, and record the attempt unless it `is_incidental` or a library is being imported.

        A library that fails to fill a cache carries on, and has done nothing that a load must not repeat.
        """
        if not is_incidental and not _is_importing():
            self.run.forbidden = self.run.forbidden or what
        raise Forbidden(f"The check does not let code {what}")

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            if args[2] & _WRITING:
                self._check_write(args[0])
            elif not _is_importing():
                self.run.files.add(os.path.abspath(os.fsdecode(args[0])))
        elif event in _CHANGES and not (event == "os.mkdir" and os.path.isdir(args[0])):
            for position in _CHANGES[event]:
                self._check_write(args[position])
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

    def _check_write(self, place: Any) -> None:
        path = "" if isinstance(place, int) else os.path.realpath(os.fsdecode(place))
        if path and not (path + os.sep).startswith(self._writable):
            self._forbid(f"write {os.path.basename(path)}", is_incidental=bool(_CACHE(path)) and is_library(_caller()))

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Replace a function by one that calls `around`, with the original as its first argument."""
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))

    def _record_variable(self, original: Any, environ: Any, name: str) -> Any:
        if not _is_importing() and sys._getframe(2).f_code.co_name != "__iter__":
            self.finding.variables.add(name)
        return original(environ, name)

    def _check_send(self, original: Any, channel: Any, data: Any, *args: Any) -> Any:
        start = bytes(data[:2000])
        is_local = getattr(channel, "family", None) == getattr(socket, "AF_UNIX", 0) and not channel.getpeername()
        is_read = start.startswith(_HTTP_READ) or (self.network == "any" and not _HTTP(start))
        if start and not is_local and (self.network == "none" or not is_read):
            self._forbid("use the network" if self.network == "none" else "send a request that may change something")
        return original(channel, data, *args)

    def _watch_ssl(self, ssl: ModuleType) -> None:
        for owner, name in ((ssl.SSLSocket, "send"), (ssl.SSLSocket, "write"), (ssl.SSLObject, "write")):
            self._wrap(owner, name, self._check_send)

    def _watch_sqlite(self, sqlite: ModuleType) -> None:
        self._wrap(sqlite, "connect", self._connect_sqlite)
        if "connect" in vars(sys.modules["sqlite3"]):  # the package has taken its copy already
            vars(sys.modules["sqlite3"])["connect"] = sqlite.connect

    def _connect_sqlite(self, original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        """Open a sqlite connection that refuses each statement which would change a file."""
        name = os.fsdecode(database)
        file = name.removeprefix("file:").partition("?")[0]
        in_memory = is_in_memory(name)
        if not in_memory and not os.path.exists(file):  # connecting would make it
            raise FileNotFoundError(f"No such file or directory: {file!r}")
        if not in_memory and _is_idle_wal(file):  # reading would make files beside it
            database, kwargs = f"file:{quote(file)}?immutable=1", {**kwargs, "uri": True}
        connection = original(database, *args, **kwargs)
        connection.set_authorizer(partial(self._authorize, sys.modules["sqlite3.dbapi2"], in_memory))
        return connection

    def _authorize(
        self, sqlite: Any, in_memory: bool, action: int, first: Any, second: Any, schema: Any, _: Any
    ) -> Any:
        reading = (sqlite.SQLITE_SELECT, sqlite.SQLITE_READ, sqlite.SQLITE_FUNCTION, sqlite.SQLITE_RECURSIVE)
        if action == sqlite.SQLITE_PRAGMA:
            if first == "journal_mode" and second:
                return sqlite.SQLITE_IGNORE
            is_allowed = in_memory or second is None or first not in ("user_version", "application_id")
        elif action == sqlite.SQLITE_ATTACH:
            is_allowed = is_in_memory(first or "?") or (in_memory and first == "x")  # as `deserialize` asks
        else:
            is_private = in_memory or schema == "temp" or first == "sqlite_master"  # that is asked before any CREATE
            is_allowed = is_private or action in (*reading, sqlite.SQLITE_TRANSACTION, sqlite.SQLITE_SAVEPOINT)
        if not is_allowed:
            self.run.forbidden = self.run.forbidden or "change a database"
        return sqlite.SQLITE_OK if is_allowed else sqlite.SQLITE_DENY

    def _connect_duckdb(
        self, original: Any, database: Any = "", read_only: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        """Open a DuckDB file read-only. If the kernel holds it locked, open a copy."""
        file = os.fspath(database)
        if not file or file.startswith(":"):
            return original(file or ":memory:", read_only, *args, **kwargs)
        try:
            return original(self._copies.get(file, file), True, *args, **kwargs)
        except sys.modules["duckdb"].IOException as error:
            if "lock" not in str(error):
                raise
            self.finding.locked.add(file)
            if os.path.getsize(file) > _LARGEST_COPY:
                raise
        self._copies[file] = copy = os.path.join(tempfile.mkdtemp(), os.path.basename(file))
        for suffix in (suffix for suffix in ("", ".wal") if os.path.exists(file + suffix)):
            shutil.copyfile(file + suffix, copy + suffix)
        return original(copy, True, *args, **kwargs)


def _is_idle_wal(file: str) -> bool:
    """Whether a sqlite file is in write-ahead-log mode, and no process has it open."""
    with suppress(OSError), open(file, "rb") as stream:
        return stream.read(20)[18:] == b"\x02\x02" and not os.path.exists(f"{file}-wal")
    return False


class _AfterImport(MetaPathFinder):
    """Calls a function on a module once it has been imported, so that a check pays only for what it uses."""

    def __init__(self, actions: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._actions = actions = dict(actions)
        for name in actions.keys() & sys.modules.keys():
            actions.pop(name)(sys.modules[name])

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        action = self._actions.pop(name, None)
        spec = find_spec(name) if action else None
        if action and spec and spec.loader:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), action(module))  # type: ignore[method-assign, assignment]
            self._actions[name] = action  # the caller may only be testing that the module exists
        return spec


def _is_importing() -> bool:
    """Whether a library is being imported. Importing one of the author's own modules does not count."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_globals is not globals()]
    name = next((frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"), "__main__")
    return is_library(name) or any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames[:1])


def _caller() -> str:
    """The name of the innermost module on the stack, other than this one and the standard library."""
    names = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    others = (name for name in names if name != __name__ and name.partition(".")[0] not in sys.stdlib_module_names)
    return next(others, "")
