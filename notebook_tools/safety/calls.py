"""What one Python call does, given its arguments: the files it touches and the code, commands and SQL it runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

from notebook_tools.safety.command_line import Command
from notebook_tools.safety.commands import weigh as weigh_command
from notebook_tools.safety.marks import CONTENTS, DOWNLOADED, UNKNOWN, derived, is_marked
from notebook_tools.safety.rules import ACCESSES, data, globs, names
from notebook_tools.safety.scanner import Scanner
from notebook_tools.safety.values import ANYTHING, PATH, Value, choices, computed, spelled

_OPEN_MODE = re.compile(r"[rbtU]*(:\w*)?|0")


@dataclass(slots=True)
class ScannedCall:
    """A call whose target has been resolved to a dotted name."""

    scanner: Scanner
    name: str
    arguments: list[Value]
    keywords: dict[str, Value]
    receiver: Value

    @property
    def method(self) -> str:
        """The last part of the name."""
        return self.name.rpartition(".")[2]

    @property
    def everything(self) -> list[Value]:
        """The receiver and all the arguments."""
        return [self.receiver, *self.arguments, *self.keywords.values()]

    def argument(self, position: int) -> Value:
        """An argument by position, though it may have been passed under one of the usual keywords."""
        if position < len(self.arguments):
            return self.arguments[position]
        named = [self.keywords[key] for key in _keywords() if key in self.keywords]
        return [*self.arguments, *named, *[ANYTHING] * (position + 1)][position]


@cache
def _keywords() -> list[str]:
    return names(data("python")["keywords"])


@cache
def _effects() -> list[tuple[re.Pattern[str], list[str]]]:
    return [(globs(names(entry["calls"])), names(entry["roles"])) for entry in data("python")["effects"]]


@lru_cache(maxsize=8192)
def _roles(name: str) -> list[str] | None:
    return next((roles for calls, roles in _effects() if calls.fullmatch(name)), None)


def has_effects(scanner: Scanner, name: str) -> bool:
    """Whether a function is risky enough to check when it is passed as a callback."""
    if name.startswith("?") or name.endswith(")") or ("." not in name and name not in ("eval", "exec")):
        return False
    if name.endswith(".system") and name != "os.system":  # far more often a field than a function
        return False
    runs_or_deletes = {"wipe", "delete", "shell", "process", "python"} & set(_roles(name) or ())
    return bool(runs_or_deletes) or any(name in rule.subjects["calls"] for rule in scanner.rules.about("calls", name))


def weigh(call: ScannedCall, run_python: Callable[[str], None]) -> Value | None:
    """Report what a call does to the scanner. Returns the call's value if that follows from what it did."""
    scanner = call.scanner
    if call.name.endswith(".na.drop"):  # Spark's name for dropping empty rows
        return None
    if scanner.rules.about("calls", call.name):
        keywords = [f"{key}={_argument_text(value)}" for key, value in call.keywords.items()]
        written = ", ".join([*map(_argument_text, call.arguments), *keywords])
        scanner.match("calls", call.name, written[:4000], call.name.removeprefix("?"))
    roles = _roles(call.name)
    if roles is None:
        _unknown_call(call)
        return None
    values = [call.argument(position) for position in range(len(roles))]
    if roles[0] == "self":
        roles, values = roles[1:], [call.receiver, *values]
    result = None
    for role, value in zip(roles, values, strict=False):
        if role == "python" or (role == "statement" and not (value.functions or value.names)):
            for code in value.texts:
                run_python(code)
        elif role in _ROLES:
            result = _ROLES[role](call, value) or result
        elif role in ACCESSES:
            for path in value.texts:
                scanner.access(role, path)
    return result


def _argument_text(value: Value) -> str:
    """An argument as rules see it: its text, or the dotted name of a constant such as `yaml.Loader`."""
    constants = [name for name in value.names if "." in name and "(" not in name and name[0] != "?"]
    return " ".join([value.text, *constants])


def _unknown_call(call: ScannedCall) -> None:
    """Treat each absolute path that is passed to an unknown function as a file that it may read."""
    for value in call.everything[1:]:
        for text in value.texts:
            if text.startswith(("/", "~")) and " " not in text:
                call.scanner.access("read", text)


def _is_stream(value: Value) -> bool:
    """Whether a path argument is really an in-memory file or standard output."""
    return any(name.endswith(("BytesIO()", "StringIO()", "sys.stdout")) for name in value.names)


def _read(call: ScannedCall, path: Value) -> Value:
    if _is_stream(path):
        return computed([path], (call.name + "()",))
    return spelled((call.scanner.read(text) for text in path.texts), (call.name + "()",))


def _write(call: ScannedCall, path: Value) -> None:
    others = [value for value in call.everything if value is not path]
    contents = call.argument(0).text if call.method.startswith("write_") else computed(others).text
    for text in path.texts:
        call.scanner.write(text, contents)


def _output(call: ScannedCall, path: Value) -> Value | None:
    if path is ANYTHING and not call.arguments:
        return Value((CONTENTS,)) if call.method in ("to_csv", "to_parquet") else None
    if not _is_stream(path):
        _write(call, path)
    return None


def _open(call: ScannedCall, path: Value) -> Value:
    if _is_stream(path):
        return _read(call, path)
    if "." in call.name and len(call.arguments) == 1 and re.fullmatch(r"[rwax][bt+]*", path.text):
        path = call.receiver  # a path's own method
    given = call.arguments[0 if path is call.receiver else 1 :][:1]
    mode = call.keywords.get("mode") or call.keywords.get("flags") or (given[0] if given else Value(("r",)))
    if mode.names == ("os.O_RDONLY",) or all(_OPEN_MODE.fullmatch(text) for text in mode.texts):
        return Value(_read(call, path).texts, (call.name + "()",), files=path.texts)
    for text in path.texts:
        call.scanner.write(text, "")
    return Value((CONTENTS,), (call.name + "()",), files=path.texts)


def _write_to_file(call: ScannedCall, file: Value) -> None:
    for path in file.files:
        call.scanner.write(path, call.argument(0).text)


def _copy_target(call: ScannedCall, target: Value) -> None:
    source = call.receiver if call.receiver.names == PATH else call.argument(0)
    contents = "".join(call.scanner.written(path) for path in source.texts)
    for path in target.texts:
        call.scanner.write(path, contents)


def _shell(call: ScannedCall, command: Value) -> Value:
    """Check a line that is run in a shell. An unknown piece outside quotes could be any command."""
    if not (call.arguments or call.keywords):
        return ANYTHING
    call.scanner.flag("start-process", command.text)
    outputs = []
    for line in command.texts:
        if is_marked(re.sub(r"'[^']*'", "", line)):
            call.scanner.flag("run-unknown", line)
        outputs.append(call.scanner.run(line, "bash"))
    return Value((derived(*outputs),), (call.name + "()",))


def _process(call: ScannedCall, command: Value) -> Value:
    """Start a program, given as a list of arguments or as a line for a shell."""
    scanner = call.scanner
    uses_shell = call.keywords.get("shell", Value(("False",))).text != "False"
    with scanner.subprocess():
        if "cwd" in call.keywords:
            _change_folder(call, call.keywords["cwd"])
        if command.items is None and uses_shell:
            return _shell(call, command)
        if command.items is None:
            return _start(call, [line.split() for line in command.texts])
        if uses_shell and command.items:
            _shell(call, command.items[0])
        return _start(call, [list(way) for way in choices(command.items)])


def _spread(call: ScannedCall, _: Value) -> Value:
    """Start a program whose arguments are the call's own, as in `os.execl` and `os.spawnv`."""
    words = [word for argument in call.arguments for word in argument.items or [argument]]
    words = words[1:] if call.method.startswith("spawn") and call.name.startswith("os.") else words
    words = words[:1] + words[2:] if call.name.startswith("os.") else words  # the program's name comes twice
    return _start(call, [list(way) for way in choices(words)])


def _program(call: ScannedCall, _: Value) -> Value:
    """Start the program that the function is named for, as in `sh.rm("-rf", path)`."""
    program = re.sub(r"^(sh|plumbum\.cmd|.*(?=\.git\.))\.", "", call.name).split(".")
    words = [word for argument in call.arguments for word in argument.items or [argument]]
    flags = [f"--{key}" for key in call.keywords]
    return _start(
        call, [[*(program[:1] if call.method == "main" else program), *flags, *way] for way in choices(words)]
    )


def _start(call: ScannedCall, candidates: list[list[str]]) -> Value:
    outputs = []
    for argv in filter(None, candidates):
        call.scanner.flag("start-process", " ".join(argv))
        stdin = call.keywords.get("input") or call.keywords.get("stdin") or Value(("",))
        outputs.append(weigh_command(Command(call.scanner, argv, stdin.text)))
    return Value((derived(*outputs),), (call.name + "()",))


def _change_folder(call: ScannedCall, path: Value) -> None:
    call.scanner.change_folder(path.texts[0] if len(path.texts) == 1 else UNKNOWN)


def _sql(call: ScannedCall, statement: Value) -> None:
    if not any(":memory:" in name for name in call.receiver.names):
        for text in statement.texts:
            call.scanner.sql(text)


def _connect(call: ScannedCall, database: Value) -> Value:
    """Open a database. One in memory is marked, since no statement can lose data there."""
    _read(call, database)
    in_memory = database.text.endswith(":memory:") or not (call.arguments or call.keywords)
    return Value(names=(call.name + ("(:memory:)" if in_memory else "()"),))


def _run_file(call: ScannedCall, path: Value) -> None:
    for text in path.texts:
        if is_marked(text.rpartition("/")[2]):
            call.scanner.flag("run-unknown", text)
        call.scanner.run_file(text, "python")


def _request(call: ScannedCall, url: Value) -> Value:
    """Check a web request. A credential in a header only signs in; anywhere else, it counts as being sent away."""
    sent = [value for key, value in call.keywords.items() if key not in ("headers", "auth", "timeout", "cert")]
    call.scanner.send("".join(value.text for value in [*call.arguments, *sent]))
    for text in url.texts:
        call.scanner.access("read", text if text.startswith("file:") else "")
    return Value((DOWNLOADED,), (call.name + "()",))


def _download_to(call: ScannedCall, path: Value) -> None:
    for text in path.texts:
        call.scanner.write(text, DOWNLOADED)


_ROLES: dict[str, Callable[[ScannedCall, Value], Value | None]] = {
    "read": _read,
    "write": _write,
    "output": _output,
    "edit": lambda call, path: _write(call, path) if "inplace" in call.keywords else _read(call, path),
    "open": _open,
    "file": _write_to_file,
    "target": _copy_target,
    "shell": _shell,
    "process": _process,
    "spread": _spread,
    "program": _program,
    "cd": _change_folder,
    "sql": _sql,
    "database": _connect,
    "script": _run_file,
    "request": _request,
    "download": _download_to,
}
