"""Running source text as a module of its own."""

import ast
import itertools
import linecache
import re
import sys
import traceback
from types import ModuleType

from notebook_tools.core.errors import DefinitionError
from notebook_tools.core.loops import outside_loop
from notebook_tools.core.typed_secrets import credentials_in_source, mask_source

_numbers = itertools.count(1)


def parse_source(source: str, tool: str, filename: str = "<tool>") -> ast.Module:
    """The syntax tree of a tool's source, or an error that shows the faulty line."""
    try:
        return ast.parse(source, filename)
    except SyntaxError as error:
        raise syntax_problem(error, source, tool) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise DefinitionError.of(tool, [f"its source cannot be read as Python: {error}."]) from None


def syntax_problem(error: SyntaxError, source: str, tool: str) -> DefinitionError:
    return DefinitionError.of(tool, [_at_line(f"{type(error).__name__}: {error.msg}", source, error.lineno)])


def run_source(source: str, tool: str) -> ModuleType:
    """Run `source` in a fresh module. Tracebacks and `inspect` find its lines."""
    number = next(_numbers)
    filename = f"<tool {tool} #{number}>"
    try:
        code = compile(parse_source(source, tool, filename), filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise syntax_problem(error, source, tool) from None
    module = ModuleType(f"notebook_tools_source_{number}")
    module.__file__ = filename
    # Dataclasses, pydantic and pickle all find a class's module by its name.
    sys.modules[module.__name__] = module
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in _lines(source)], filename)
    try:
        outside_loop(exec, code, vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module.__name__]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == filename]
        raise run_problem(error, source, tool, lines[-1]) from error
    return module


def run_problem(error: BaseException, source: str, tool: str, line: int | None) -> DefinitionError:
    """The error for source that raised as it ran."""
    problem = f"running its source raised {type(error).__name__}: {error}"
    return DefinitionError.of(tool, [_at_line(problem, source, line)])


def _lines(source: str) -> list[str]:
    """The lines as Python counts them; `splitlines` would also break at form feeds and the like."""
    return source.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")


def _at_line(problem: str, source: str, number: int | None) -> str:
    lines = _lines(source)
    if number is not None and 0 < number <= len(lines):
        # Quoted text is left out: in source that does not parse, a credential cannot be told from other text.
        shown = re.sub(r"""(["']).*""", r"\1...", lines[number - 1].strip())
        problem = f"{problem}\nCorrect line {number}: {shown[:200]}"
    return mask_source(problem, [credential.text for credential in credentials_in_source(source)])
