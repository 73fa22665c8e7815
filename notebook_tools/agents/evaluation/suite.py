"""A project's tests: the evaluators in its Python files, its kept cases, and the examples of its `read` tools."""

import ast
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from notebook_tools.agents.evaluation import kept
from notebook_tools.agents.evaluation.evaluator import Evaluator, collecting
from notebook_tools.agents.evaluation.report import Case, Report
from notebook_tools.agents.neighbours import import_isolated
from notebook_tools.agents.plugins import project_plugins
from notebook_tools.core.errors import ToolError
from notebook_tools.core.identity import acting_as
from notebook_tools.core.typed_secrets import mask_source
from notebook_tools.publishing.loading import import_file
from notebook_tools.publishing.modules import is_library
from notebook_tools.publishing.registry import Registry
from notebook_tools.tools import catalogue

BROKEN = "COULD_NOT_RUN"
"""The error code that marks a file, a tool or an evaluator that could not run at all. Its report has one case."""

_NOT_SOURCE = {"node_modules", "__pycache__", "site-packages", "build", "dist"}


def run_project(
    root: Path, paths: Sequence[Path] = (), keyword: str = "", model: str | None = None
) -> Iterator[Report | str]:
    """Run a project's tests. Yields a report for each evaluator and each tool with examples, or why it is skipped.

    With `paths`, only the evaluators there are run. `model` replaces the model that kept questions name.
    """
    known = set(sys.modules)
    if not paths:
        yield from _run_examples(root, keyword)
    for file in dict.fromkeys(file for path in paths or [root] for file in _evaluator_files(path)):
        _forget_modules(root, known)
        yield from (
            _run_kept(file, root, keyword, model) if file.name.endswith(kept.SUFFIX) else _run_file(file, root, keyword)
        )


def _forget_modules(root: Path, known: set[str]) -> None:
    """Unload the project's modules, so that the next file imports them and gets their drafts as if it ran alone."""
    ours = [name for name in sys.modules.keys() - known if "notebook_tools" not in name and _is_in(root, name)]
    for name in ours:
        del sys.modules[name]


def _is_in(root: Path, module: str) -> bool:
    held = getattr(sys.modules[module], "__dict__", {})
    places = [held["__file__"]] if held.get("__file__") else []
    places += getattr(held.get("__spec__"), "submodule_search_locations", None) or ()
    return any(Path(place).is_relative_to(root) for place in places) and not is_library(module)


def _run_examples(root: Path, keyword: str) -> Iterator[Report | str]:
    plugins = project_plugins(root)
    yield from (_broken(plugin.label, plugin.problem) for plugin in plugins if plugin.problem)
    for tool in (*Registry.open(root), *(tool for plugin in plugins for tool in plugin.tools.values())):
        name, definition = f"{tool.name} examples", tool.definition
        if keyword not in name:
            continue
        if definition.blockers:
            yield _broken(name, " ".join(definition.blockers))
        elif definition.spec.action == "read" and definition.examples:
            if lacking := [repr(each.name) for each in definition.spec.nonLlmKwargs if each.noDefaults or each.caller]:
                yield f"{name}: left out, as the caller supplies {', '.join(lacking)}. Use an Evaluator with injected=."
            else:
                yield _attempt(name, Evaluator(name, tool, list(definition.examples)).run)


def _run_file(file: Path, root: Path, keyword: str) -> Iterator[Report]:
    """Import a file and run its evaluators. Its drafts are then discarded, so they cannot shadow the next file's."""
    before = catalogue.drafts()
    try:
        with collecting() as evaluators:
            if file.with_name("__init__.py").is_file():  # it may import from the packages above it
                import_file(str(file), root)
            else:
                import_isolated(file, root)
    except (Exception, SystemExit) as error:
        yield _broken(os.path.relpath(file, root), f"{type(error).__name__}: {error}")
    else:
        yield from (_attempt(evaluator.name, evaluator.run) for evaluator in evaluators if keyword in evaluator.name)
    finally:
        for name in catalogue.drafts().keys() - before.keys():
            catalogue.discard(name)


def _run_kept(file: Path, root: Path, keyword: str, model: str | None) -> Iterator[Report]:
    try:
        for evaluator, claims in kept.evaluators_in(file, root, model):
            if keyword in evaluator.name:
                with acting_as(**{"sub": None, **claims}):
                    report = _attempt(evaluator.name, evaluator.run)
                yield report
    except ToolError as error:
        if keyword in file.name:
            yield _broken(os.path.relpath(file, root), str(error))


def _attempt(name: str, run: Callable[[], Report]) -> Report:
    started = time.perf_counter()
    try:
        return run()
    except ToolError as error:
        return _broken(name, str(error), time.perf_counter() - started)


def _broken(name: str, problem: str, seconds: float = 0.0) -> Report:
    return Report(name, [Case(1, False, None, None, None, BROKEN, mask_source(problem), seconds)], seconds)


def _evaluator_files(path: Path) -> Iterator[Path]:
    """The files to run: `path` itself if it is a file, else the kept cases and the files making evaluators under it."""
    if path.is_file():
        yield path.resolve()
        return
    if not path.is_dir():
        raise ToolError(f"There is no file or folder {path}.")
    for folder, folders, files in os.walk(path.resolve()):
        folders[:] = sorted(name for name in folders if _is_own_source(Path(folder, name)))
        yield from filter(_makes_evaluator, (Path(folder, name) for name in sorted(files) if name.endswith(".py")))
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(kept.SUFFIX))


def _is_own_source(folder: Path) -> bool:
    """Whether to search a folder: it is not hidden, build output, an environment or another project."""
    is_apart = any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta", "tools.toml"))
    return not (is_apart or folder.name.startswith(".") or folder.name in _NOT_SOURCE)


def _makes_evaluator(file: Path) -> bool:
    """Whether importing the file would call `Evaluator`, as far as its text shows."""
    source = file.read_bytes() if file.is_file() else b""
    if b"Evaluator" not in source or b"notebook_tools" not in source:
        return False
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return True  # so that it is reported
    names = {"Evaluator"} | {n.asname for n in ast.walk(tree) if isinstance(n, ast.alias) and n.name == "Evaluator"}
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    names |= {function.name for function in functions if any(_calls(step, names) for step in function.body)}
    return _calls(tree, names)


def _calls(node: ast.AST, names: set[str | None]) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
        return False
    if isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) in names:
        return True
    return any(_calls(child, names) for child in ast.iter_child_nodes(node))
