"""A notebook or a script as the slicer sees it: what has run there, and the values that this left."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
import traceback
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from notebook_tools.core.bytecode import closure_of, codes_in
from notebook_tools.core.run_position import Moment
from notebook_tools.publishing.modules import MISSING, file_text, is_library, location, lookup
from notebook_tools.publishing.slicing import objects
from notebook_tools.publishing.slicing.code import body_of
from notebook_tools.publishing.slicing.effects import Effects
from notebook_tools.publishing.slicing.flow import (
    END,
    GENERATORS,
    PROCESS,
    Flow,
    Step,
    library_of,
    may_draw,
    variables_in,
)
from notebook_tools.publishing.slicing.history import (
    Statement,
    flatten_block,
    history_of,
    listing_of,
    statements_in,
    statements_of,
    text_key,
)
from notebook_tools.publishing.syntax import Function, access_path, called_name, is_block
from notebook_tools.store.project import dotenv_variables
from notebook_tools.store.source_text import first_line, last_line

_KEPT_BY_IPYTHON = re.compile(r"In|Out|exit|quit|get_ipython|_{1,3}|_i{1,3}|_[iod]h|_i?\d+").fullmatch


class Notebook:
    """One namespace with its history.

    Args:
        home: Its globals.
        local: A nested function. The statements of the functions around it then count as history too.
        tool_cell: The body of a `%%tool` cell that is being run.

    Attributes:
        live: The values, by name.
        lifted: The locals of the functions around `local`, which are published as globals.
    """

    def __init__(self, home: dict[str, Any], local: FunctionType | None = None, tool_cell: str | None = None) -> None:
        self.home, self.lifted = home, set[str]()
        is_ipythons = getattr(home.get("open"), "__module__", "") in ("io", "_io")
        self.live: Mapping[str, Any] = {
            name: value for name, value in home.items() if not is_history(name) and not (name == "open" and is_ipythons)
        }
        self.statements = [each for statement in history_of(home, tool_cell) for each in _without_star(statement, home)]
        self._flows: dict[tuple[object, ...], Flow] = {}
        if local is not None:
            self._lift(local)

    def flow(self, *, wide: bool = False, inits: tuple[tuple[str, Moment | None], ...] = ()) -> Flow:
        """A copy of the history's flow, with a step added for each of `inits`.

        Args:
            wide: Count every name that a statement may have changed.
            inits: Calls of tools' init functions, each as its text and the moment at which it ran, if it has run.
        """
        if (wide, inits) not in self._flows:
            statements = list(self.statements)
            for text, moment in inits:
                count = sum(each.moment < moment for each in statements) if moment else len(statements)
                statements.insert(count, replace(Statement.of(text), moment=moment or Moment(0, 0)))
            tools = {name for name, value in self.live.items() if objects.is_tool(value)}
            self._flows[wide, inits] = Flow(statements, self._guess_widely if wide else self._guess_narrowly, tools)
        return self._flows[wide, inits].branch()

    def forget_from(self, statement: Statement) -> None:
        """Drop a statement and the rest of its cell, on the assumption that the cell failed there unrecorded."""
        start = self.statements.index(statement)
        self.statements[start:] = [each for each in self.statements[start:] if each.label != statement.label]
        self._flows.clear()

    def variables_set(self, root: Path) -> set[str]:
        """The environment variables that only this process has, since its own code set them or loaded them."""
        bodies = (inner for each in self.statements for inner in body_of(each.text).with_inner())
        names = {name[1:] for body in bodies for name, is_set, _ in variables_in(body) if is_set}
        if "*" in names:
            started = Path("/proc/self/environ")
            given = (
                {entry.partition("=")[0] for entry in started.read_text(errors="replace").split("\0")}
                if started.exists()
                else None
            )
            in_file = dotenv_variables(root).keys() | dotenv_variables(Path.cwd()).keys()
            names |= in_file if given is None else (os.environ.keys() & in_file) - given
        return names

    def trees(self) -> Iterator[ast.AST]:
        """The syntax trees of the author's code: the history, and the author's files on the call stack."""
        yield from dict.fromkeys(statement.listing.tree for statement in reversed(self.statements))
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if not is_library(frame.f_globals.get("__name__")):
                yield listing_of(file_text(frame.f_code.co_filename)).tree

    @cached_property
    def mutable_ids(self) -> dict[str, set[int]]:
        """For each variable, the ids of the mutable objects that it is or holds."""
        return {name: objects.mutable_ids(value) for name, value in self.live.items()}

    @cached_property
    def aliases(self) -> Mapping[str, set[str]]:
        """For each variable, the other variables that hold its object, or whose object it holds."""
        names: dict[int, set[str]] = defaultdict(set)
        for name in self.mutable_ids:
            names[id(self.live[name])].add(name)
        found: dict[str, set[str]] = defaultdict(set)
        for name, held in self.mutable_ids.items():
            for other in (other for identity in held & names.keys() for other in names[identity] if other != name):
                found[name].add(other)
                found[other].add(name)
        return found

    def _guess_narrowly(self, step: Step, changed: set[str]) -> tuple[set[str], set[str]]:
        """The default `Guess`, which adds the changes that the live values suggest.

        Using an iterator changes it, and so does a bare method call on an unfamiliar object, such as a connection.
        """
        if step.body.calls or isinstance(step.body.node, ast.For):
            changed |= {name for name in step.body.reads if objects.is_used_up(self.live.get(name))}
        for call in step.body.bare_calls:
            root, *rest = access_path(call.func) or [""]
            module, value = step.qualified(call.func), self.live.get(root)
            if module and (not is_library(module.partition(".")[0]) or module.startswith("duckdb.")):
                changed.add(library_of(module))
            elif rest and not (module or objects.is_data(value) or objects.is_code(value) or len(step.runs) > 1):
                is_read = objects.is_client(value) and called_name(call) in ("get", "head")
                if not is_read and called_name(call) != "close":
                    changed.add(root)
        return changed | {alias for name in changed for alias in self.aliases.get(name, ())}, set()

    def _guess_widely(self, step: Step, changed: set[str]) -> tuple[set[str], set[str]]:
        """The `Guess` of a wide slice: a statement that runs for its effect may change every variable that it names."""
        changed, guessed = self._guess_narrowly(step, changed)
        is_for_effect = step.body.bare_calls or step.body.changes or len(step.runs) > 1
        named = {name for body in step.runs for name in body.reads}
        if is_for_effect and not any(objects.is_tool(self.live.get(name)) for name in named):
            sources = (each for path in step.body.changes if (v := step.inputs.get(path[0])) for each in v.step.inputs)
            guessed = {name for name in {*named, *sources} if not objects.is_code(self.live.get(name))}
            guessed |= {alias for name in guessed for alias in self.aliases.get(name, ())}
            guessed |= {library_of(path) for call in step.body.bare_calls if (path := step.qualified(call.func))}
        if any(name[0] == "$" for name in changed):
            guessed.add(PROCESS)
        if may_draw(step):
            guessed |= {f"<{name}>" for name in GENERATORS}
        return changed, guessed

    def definition_of(self, function: FunctionType) -> Statement | None:
        """The latest statement that compiles to a function's code."""
        code = function.__code__
        named = [each for each in reversed(self.statements) if code.co_name in body_of(each.text).binds and each.ran]
        if "<locals>" in code.co_qualname:
            return next((each for each in named if _contains_function(each, code)), None) if self.lifted else None
        key = objects.code_key(code)
        return next((each for each in named if key in map(objects.code_key, compiled(each.text))), None)

    def open_block(self, function: FunctionType) -> None:
        """If a function was defined inside a loop or another block, replace that block by its statements."""
        statement = self.definition_of(function)
        if statement is not None and is_block(statement.node):
            inner = (node for node in ast.walk(statement.node) if isinstance(node, Function))
            lines = [first_line(node) for node in inner if node.name == function.__code__.co_name]
            line = function.__code__.co_firstlineno
            index = self.statements.index(statement)
            self.statements[index : index + 1] = flatten_block(
                statement, line if line in lines else lines[-1], is_running=False
            )
            self._flows.clear()

    def _lift(self, function: FunctionType) -> None:
        """Add the statements of the functions around a nested function to the history, and their locals to `live`."""
        code = function.__code__
        outer = next((each for each in reversed(self.statements) if _contains_function(each, code)), None)
        around = [node for node in ast.walk(outer.node) if _encloses(node, code.co_firstlineno)] if outer else []
        frames = {
            frame.f_code.co_name: frame
            for frame, _ in traceback.walk_stack(sys._getframe())
            if frame.f_code.co_filename == code.co_filename
        }
        values = dict(_closure_of(function, self.home))
        for node in around[:-1] if outer else ():
            assert outer is not None and isinstance(node, Function)
            frame = frames.get(node.name)
            body = [each for each in node.body if not isinstance(each, ast.Return | ast.Nonlocal | ast.Global)]
            inner = statements_in(replace(outer, moment=self.statements[-1].moment, ran=True), body)
            stop = frame.f_lineno if frame else last_line(node) + 1
            for each in (each for each in inner if first_line(each.node) <= stop):
                holds_it = is_block(each.node) and first_line(each.node) <= code.co_firstlineno <= last_line(each.node)
                if last_line(each.node) >= stop:
                    self.statements += flatten_block(each, stop)
                elif holds_it:
                    self.statements += flatten_block(each, code.co_firstlineno, is_running=False)
                else:
                    self.statements.append(each)
            values |= frame.f_locals if frame else {}
            self.lifted |= body_of(ast.unparse(node)).inner[0].local
        self.statements = [replace(each, text=_with_globals(each.text, self.lifted)) for each in self.statements]
        self.live = ChainMap(values, {name: value for name, value in self.live.items() if name not in self.lifted})


def effects_in_modules(step: Step, live: Mapping[str, Any], depth: int = 3) -> Iterator[Effects]:
    """The effects of the functions and methods that a step calls in the author's modules, read from their files."""
    for call in step.calls() if depth else ():
        root, *rest = access_path(call.func) or [""]
        callee = lookup(call.func, live)
        owner = callee if callee is not MISSING else type(live.get(root))
        module = sys.modules.get(getattr(owner, "__module__", None) or "")
        name = getattr(owner, "__qualname__", "") + (f".{rest[-1]}" if callee is MISSING and rest else "")
        if module and location(module.__name__) and not is_library(module.__name__) and "<" not in name and name:
            inner = flow_of_source(file_text(module.__file__ or "")).aside(Statement.of(f"{name}()"), END)
            yield Effects(inner, inner.runs, vars(module), list(effects_in_modules(inner, vars(module), depth - 1)))


@lru_cache(maxsize=64)
def flow_of_source(text: str) -> Flow:
    """The flow of a module, by its text alone."""
    return Flow(statements_of(text), lambda step, changed: (changed, set()))


def is_history(name: str) -> bool:
    """Whether this is a name under which IPython keeps an earlier input or output, such as `_` or `Out`."""
    return _KEPT_BY_IPYTHON(name) is not None


@lru_cache(maxsize=4096)
def compiled(statement: str) -> list[CodeType]:
    """The code of the functions, classes and comprehensions in a statement."""
    try:
        code = compile(statement, "<statement>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError:
        return []
    return codes_in(code)[1:]


def _without_star(statement: Statement, home: Mapping[str, Any]) -> Iterator[Statement]:
    """Expand `from math import *` into an import of each name that still has the module's value."""
    if not statement.text.endswith(" import *") or not isinstance(statement.node, ast.ImportFrom):
        yield statement
        return
    module = sys.modules.get(statement.node.module or "") or ModuleType("")
    for name, value in vars(module).items():
        if not name.startswith("_") and home.get(name, MISSING) is value:
            yield replace(statement, text=statement.text[:-1] + name)


def _contains_function(statement: Statement, code: CodeType) -> bool:
    """Whether a statement holds the line on which a function starts, in the text that the function was made from."""
    is_there = first_line(statement.node) <= code.co_firstlineno <= last_line(statement.node)
    return is_there and text_key(statement.listing.text) == text_key("".join(linecache.getlines(code.co_filename)))


def _encloses(node: ast.AST, line: int) -> bool:
    return isinstance(node, Function) and first_line(node) <= line <= last_line(node)


def _closure_of(function: FunctionType, home: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for each in objects.code_in(function, home):
        yield from closure_of(each).items() if type(each) is FunctionType else ()


def _with_globals(statement: str, lifted: set[str]) -> str:
    """A statement with `nonlocal` changed to `global` for the `lifted` names, which now stand at the top level."""
    for node in ast.walk(ast.parse(statement)) if "nonlocal" in statement else ():
        if isinstance(node, ast.Nonlocal) and lifted >= set(node.names):
            statement = statement.replace(f"nonlocal {node.names[0]}", f"global {node.names[0]}")
    return statement
