"""IPython's additions to Python: shell escapes, magics, help and pasted prompts."""

import ast
import re
import textwrap
import warnings

from notebook_tools.safety.rules import data, names
from notebook_tools.safety.scanner import Scanner, TooComplex

MAX_REPARSING = 5_000_000  # characters: the code is parsed again for each line in IPython's syntax

_ESCAPE = re.compile(r"(\s*+(?:[\w.,()\[\] ]+=\s*)?)(?:!!?(?!=)(.*)|%{1,2}([A-Za-z_]\w*)(.*))")
_HELP = re.compile(r"(\s*)(\?\??[\w.%*]+|[\w.%*]+\?\??)\s*")
_BARE_COMMAND = re.compile(r"(\s*)(ls|cd|cat|cp|mv|rm|rmdir|mkdir|pip|conda|run)( +[^\s=(,].*)")
_CELL_MAGIC = re.compile(r"\s*%%(\w+|!)([^\n]*)\n?(.*)", re.DOTALL)
_MAGIC_OPTIONS = re.compile(r"^(\s*(-[nrpl]\s*\d+|-[fmsTD]\s+\S+|--?[a-z][\w-]*)(?=\s))*\s*")


def parse(code: str) -> ast.Module:
    """Parse Python. Lines in IPython's syntax become the calls that IPython makes of them, on the same lines."""
    lines = textwrap.dedent(code).split("\n")
    if code.lstrip().startswith(">>>"):
        lines = [line.lstrip()[4:] if line.lstrip().startswith((">>>", "...")) else "" for line in lines]
    if len(code.strip().splitlines()) == 1:  # `rm -rf /home` is also valid Python, but IPython runs the command
        lines = [_as_python(line) or line for line in lines]
    for _ in range(MAX_REPARSING // (len(code) + 1)):
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines))
        except SyntaxError as error:
            row = min(error.lineno or 1, len(lines)) - 1
            for following in range(row + 1, len(lines)):
                if lines[row].endswith("\\"):
                    lines[row], lines[following] = lines[row][:-1] + " " + lines[following], ""
            replacement = _as_python(lines[row])
            if replacement is None:
                raise
            lines[row] = replacement
    raise TooComplex


def _as_python(line: str) -> str | None:
    if found := _ESCAPE.fullmatch(line):
        start, command, magic, rest = found.groups()
        return f"{start}get_ipython().run_line_magic({magic or 'sx'!r}, {(rest if magic else command)!r})"
    if found := _BARE_COMMAND.fullmatch(line):
        return f"{found[1]}get_ipython().run_line_magic({found[2]!r}, {found[3]!r})"
    return found[1] + "pass" if (found := _HELP.fullmatch(line)) else None


def split_cell_magic(code: str) -> tuple[str, str, str] | None:
    """The name, line and body of a cell magic. The body keeps its line numbers."""
    found = _CELL_MAGIC.fullmatch(code)
    return found and (found[1], found[2].strip(), "\n" * code.count("\n", 0, found.start(3)) + found[3])


def line_magic(name: str, line: str) -> tuple[str, str]:
    """The language and the code that a line magic runs."""
    magics = data("python")["line_magics"]
    if name in names(magics["python"]):
        return "python", _MAGIC_OPTIONS.sub("", line)
    if name in names(magics["command"]):
        return "bash", f"{'python' if name == 'run' else name} {line}"
    if name in names(magics["show_file"]):
        return "bash", f"cat {line}"
    if name in ("alias", "sc"):
        return "bash", re.sub(r"^\s*\w+[ =]", "", line)
    if name in ("sx", "system"):
        return "bash", line
    return ("sql" if name == "sql" else "text"), line


def cell_language(scanner: Scanner, name: str, line: str, body: str) -> str:
    """The language of a cell magic's body."""
    if name in ("writefile", "file"):
        scanner.write(line.rpartition(" ")[2], body)
        return "text"
    if name == "script":
        name = line.partition(" ")[0].rpartition("/")[2]
    for language, magics in data("python")["cell_magics"].items():
        if name in names(magics):
            return str(language)
    scanner.flag("unparsed", f"%%{name}")
    return "text"
