"""Running a `%%tool` cell."""

import ast
import inspect
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from keyword import iskeyword
from types import CodeType
from typing import TYPE_CHECKING, Any

from notebook_tools.core.definition import Spec, is_elsewhere
from notebook_tools.core.errors import DefinitionError, ToolError, did_you_mean
from notebook_tools.core.injection import InjectedArg
from notebook_tools.core.loops import run_sync
from notebook_tools.core.modules import parse_source, syntax_problem
from notebook_tools.jupyter.options import CellOptions, UsageError, parse_options
from notebook_tools.publishing.plain import NotPlain, decode
from notebook_tools.store.project import project_root
from notebook_tools.tools import catalogue
from notebook_tools.tools.native import NativePy, function_named
from notebook_tools.tools.origin import Origin
from notebook_tools.workers.definitions import define_what_can_be

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

_HEADING = re.compile(r"^(?:async +)?def +([^\W\d]\w*)", re.MULTILINE)
_READS_VARIABLE = re.compile(r"""(?:os\.)?(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)["']\s*[\])]""")


def run_tool_cell(shell: "InteractiveShell", line: str, cell: str) -> NativePy:
    """Run the cell in the notebook's namespace, and bind its tool there. If that fails, nothing is changed."""
    __tracebackhide__ = True
    options = parse_options(line)
    elsewhere = is_elsewhere(options.spec.get("actionRequirement"))
    try:
        tree, code = _compile(shell, cell, options.name or "%%tool")
    except DefinitionError:
        if not elsewhere:
            raise
        tree, code = _headings(cell), None  # the runtime's Python may be newer, so it is the judge of syntax
    attribute = _choose_function(tree, options)
    name, namespace = options.name or attribute, shell.user_ns
    earlier = _earlier_version(name, attribute, namespace)
    with _undone_on_failure(namespace, code.co_names if code else ()):
        with catalogue.paused(), _showing_only_the_cell(shell):
            ran = code is not None and _run(tree, code, namespace, elsewhere)
        spec = Spec.of({**options.spec, "nonLlmKwargs": _hidden_arguments(options, namespace)})
        function = function_named(name, attribute, namespace) if ran else None
        origin = Origin("cell", function, attribute, cell, namespace, line=line)
        tool = NativePy.from_function(name, spec, origin, updating=earlier)
    namespace[attribute] = tool
    if name.isidentifier():
        namespace[name] = tool
    return tool


def _run(tree: ast.Module, code: CodeType, namespace: dict[str, Any], elsewhere: bool) -> bool:
    """Run the cell, and say whether it ran to its end. A cell that is meant for a runtime may fail in the kernel."""
    __tracebackhide__ = True
    try:
        running = eval(code, namespace)
        if inspect.iscoroutine(running):
            run_sync(running)
    except Exception as error:
        if not elsewhere:
            raise
        stopped = next(line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code)
        define_what_can_be((s for s in tree.body if (s.end_lineno or 0) >= stopped), code.co_filename, namespace)
        return False
    return True


def _headings(cell: str) -> ast.Module:
    """A tree with an empty function for each one in a cell that cannot be parsed."""
    return ast.parse("".join(f"def {name}(): ...\n" for name in _HEADING.findall(cell) if not iskeyword(name)))


def _compile(shell: Any, cell: str, label: str) -> tuple[ast.Module, CodeType]:
    """Compile as IPython would, so that tracebacks name this cell and count the magic's line too."""
    blank = len(cell) - len(cell.lstrip("\n \t"))
    source = "\n" * (1 + cell.count("\n", 0, blank)) + shell.transform_cell(cell)
    number = len(shell.history_manager.input_hist_raw) - 1 if shell.history_manager else shell.execution_count
    filename = shell.compile.cache(source, number, raw_code=source)
    tree = parse_source(source, label, filename)
    try:
        with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
            return tree, shell.compile(tree, filename, "exec")
    except SyntaxError as error:
        raise syntax_problem(error, source, label) from None


def _choose_function(tree: ast.Module, options: CellOptions) -> str:
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if wanted := options.function or (options.name and options.name.replace("-", "_")):
        if wanted in functions or any(wanted in _bound_by(node) for node in ast.walk(tree)):
            return wanted
        raise UsageError(
            f"This cell has no function {wanted!r}.{did_you_mean(wanted, functions)} "
            f"It defines: {', '.join(functions) or 'none'}. To name a tool differently, add --function FUNC."
        )
    support_functions = {
        options.spec.get("initFunction"),
        *(text for o, text in options.hidden.values() if o == "--factory"),
    }
    candidates = [name for name in functions if name not in support_functions]
    used = {
        node.id
        for name, function in functions.items()
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and node.id != name
    }
    public = [name for name in candidates if not name.startswith("_")]
    for narrowed in (candidates, public, [name for name in public if name not in used]):
        if len(narrowed) == 1:
            return narrowed[0]
    if not candidates:
        raise UsageError("This cell defines no function to make a tool of. Write a `def` under %%tool.")
    raise UsageError(f"Any of {', '.join(candidates)} could be the tool. Name it: %%tool {candidates[-1]}")


def _bound_by(node: ast.AST) -> tuple[str, ...]:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return (name,)
        case ast.alias(name=name, asname=alias):
            return (alias or name,)
    return ()


def _earlier_version(name: str, attribute: str, namespace: dict[str, Any]) -> NativePy | None:
    """The earlier version of this tool in the notebook, whether `%%tool` or `@tool` made it; None if there is none."""
    for tool in (namespace.get(attribute), catalogue.find(name)):
        if isinstance(tool, NativePy) and tool.name == name and tool.origin.style != "source":
            home = tool.origin.namespace or getattr(inspect.unwrap(tool.origin.target), "__globals__", None)
            if home is namespace:
                return tool
    return None


def _hidden_arguments(options: CellOptions, namespace: dict[str, Any]) -> list[InjectedArg]:
    hidden = []
    for name in {**options.hidden, **options.secret}:
        option, text = options.hidden.get(name, ("", ""))
        source: dict[str, Any] = {}
        if option == "--supplied":
            source = {"noDefaults": True}
        elif option == "--caller":
            source = {"caller": text.strip("'\"") or "sub"}
        elif option == "--env":
            variable, _, kind = text.partition(":")
            source = {"env": variable, "env_type": kind or None}
        elif option == "--factory":
            source = {"factory": _evaluate(option, name, text, namespace), "expression": text}
        elif read := _READS_VARIABLE.fullmatch(text):
            source = {"env": read[1]}
        elif option == "--inject" and text:
            source = {"defaultValue": _evaluate(option, name, text, namespace), "expression": text}
        elif option == "--inject":
            source = {"namespace": namespace}
        hidden.append(InjectedArg(name, secret=options.secret.get(name), **source))
    return hidden


def _evaluate(option: str, name: str, expression: str, namespace: dict[str, Any]) -> Any:
    try:
        return eval(expression, namespace)
    except Exception as error:
        if "(" in expression:  # as the registry writes values, and `%tool_load` puts them back: without imports
            with suppress(NotPlain):
                return decode(expression, project_root())
        reason = error.msg if isinstance(error, SyntaxError) else error
        unquoted = option == "--inject" and isinstance(error, NameError | SyntaxError)
        advice = f', so text needs quotes: {name}="text"' if unquoted else ". Correct it"
        raise DefinitionError(
            f"%%tool {option} {name}=... raised {type(error).__name__}: {reason}. What follows = is Python{advice}."
        ) from None


@contextmanager
def _undone_on_failure(namespace: dict[str, Any], names: Iterable[str]) -> Iterator[None]:
    """Put back what the cell rebound, so that the last good version keeps its own helpers."""
    before = {name: namespace[name] for name in names if name in namespace}
    try:
        yield
    except BaseException:
        namespace.update(before)
        raise


@contextmanager
def _showing_only_the_cell(shell: Any) -> Iterator[None]:
    """Have IPython show an exception of the cell's body without the frames of the magic."""
    try:
        yield
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is not shell.user_ns:
            frames = frames.tb_next
        if frames is not None and not isinstance(error, ToolError):
            lines = shell.InteractiveTB.structured_traceback(type(error), error, frames, tb_offset=0)
            vars(error)["_render_traceback_"] = lambda: lines
        raise
