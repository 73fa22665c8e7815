"""An import inside a function is there to put off a heavy or optional library, and for nothing else."""

import ast
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("notebook_tools/**/*.py")
}
# These take over 10 ms to import, or some builds of Python lack them.
COSTLY_STANDARD_MODULES = {"asyncio", "fcntl", "importlib.metadata", "sqlite3", "urllib.request"}


def imports_in(node, inside_function=False):
    """Each import statement that can run, and whether it is inside a function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child, inside_function
        elif isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            continue
        elif not isinstance(child, ast.expr):
            yield from imports_in(child, inside_function or isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef))


@cache
def imports_of(module):
    return list(imports_in(ast.parse(FILES[module].read_text(encoding="utf-8"))))


def modules_named(statement):
    prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
    paths = [f"{prefix}{alias.name}".split(".") for alias in statement.names]
    return {".".join(path[:length]) for path in paths for length in range(1, len(path) + 1)}


def loaded_with(modules):
    loaded, waiting = set(), set(modules)
    while waiting:
        loaded.add(module := waiting.pop())
        for statement, inside_function in imports_of(module) if module in FILES else ():
            if not inside_function:
                waiting |= modules_named(statement) - loaded
    return loaded


def is_costly(module):
    top = module.partition(".")[0]
    return module in COSTLY_STANDARD_MODULES or (top != "notebook_tools" and top not in sys.stdlib_module_names)


def needless_deferrals():
    for module, path in FILES.items():
        for statement, inside_function in imports_of(module):
            if inside_function:
                already = {name for name in loaded_with([module]) if is_costly(name)}
                added = {name for name in loaded_with(modules_named(statement)) if is_costly(name)} - already
                if not any(name in COSTLY_STANDARD_MODULES or "." not in name for name in added):
                    yield f"{path.relative_to(ROOT)}:{statement.lineno}"


def test_an_import_inside_a_function_puts_off_a_costly_library():
    assert list(needless_deferrals()) == []
