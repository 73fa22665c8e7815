"""Which tools share their workers: those that share an object, a module that holds one, or a locked database."""

import ast
import re
import threading
import weakref
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from notebook_tools.publishing.loading import project_code
from notebook_tools.publishing.syntax import Function, argument, called_name, parse, text_of, words
from notebook_tools.store.entry import Entry
from notebook_tools.workers.pool import Pool

LOCKS = "opens a DuckDB file for writing"
"""The link between all tools that write a DuckDB file. They share one worker, since a writer locks out all others."""
_READS_A_LOCKED_FILE = "opens a DuckDB file"
_GIVE_A_CONSTANT = words("""
    Decimal Path NewType TypeVar compile environ.get float frozenset getLogger getenv int project_path resolve str
""")
_MAY_HOLD = ast.List | ast.Set | ast.Dict | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

_pools: "weakref.WeakValueDictionary[Hashable, Pool]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


def links_of(group: Sequence[Entry], others: Sequence[Entry], root: Path) -> set[Hashable]:
    """The keys under which a group of tools shares a pool with `others` in the project, directly or indirectly."""
    links = _links(group, root)
    theirs = [found for entry in (others if links else ()) if (found := _links_of_another(entry, root))]
    if not any(LOCKS in each for each in (links, *theirs)):
        links -= {_READS_A_LOCKED_FILE}
    elif _READS_A_LOCKED_FILE in links:
        links |= {LOCKS}
    while joined := [each for each in theirs if not each.isdisjoint(links) and not each <= links]:
        links = links.union(*joined)
    return links


@lru_cache(maxsize=4096)
def _links_of_another(entry: Entry, root: Path) -> frozenset[Hashable]:
    """The links of another tool. Its set-up counts as a link too, since tools that share one may be in one group."""
    links = _links([entry], root)
    return frozenset(links | {entry.setup} if entry.setup and links - {_READS_A_LOCKED_FILE} else links)


def _links(entries: Sequence[Entry], root: Path) -> set[Hashable]:
    """What these tools may share with others: project modules that hold objects, and DuckDB files."""
    files = project_code(entries, root)
    links: set[Hashable] = {file for file, text in files.items() if holds_objects(text)}
    texts = [*files.values(), *(entry.source or "" for entry in entries)]
    is_saved = any(need.startswith("duckdb==") for entry in entries for each in entry.saved for need in each.needs)
    return links.union(*map(_databases_opened, texts), [LOCKS] if is_saved else [])


@lru_cache(maxsize=256)
def holds_objects(module: str) -> bool:
    """Whether a module has more than functions, classes and constants, so that its importers share something."""
    if (tree := parse(module)) is None or any(isinstance(node, ast.Global) for node in ast.walk(tree)):
        return True
    pending: list[ast.AST] = [tree]
    for node in pending:  # the loop appends to the list
        if isinstance(node, Function):
            if any("cache" in ast.unparse(each) for each in node.decorator_list):
                return True
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value is not None:
            if "__all__" not in ast.unparse(node) and any(map(_may_be_an_object, ast.walk(node.value))):
                return True
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            pending += ast.iter_child_nodes(node)
    return False


def _may_be_an_object(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, _MAY_HOLD)
    return _GIVE_A_CONSTANT.isdisjoint([called_name(node), ast.unparse(node.func).removeprefix("os.")])


def _databases_opened(text: str) -> set[str]:
    found: set[str] = set()
    for node in ast.walk(parse(text) or ast.Pass()) if "duckdb" in text else ():
        if isinstance(node, ast.Call) and called_name(node) == "connect":
            place, read_only = argument(node, 0, "database"), argument(node, 1, "read_only")
            if place is not None and not (text_of(place) or "file").startswith(":memory:") and text_of(place) != "":
                found.add(_READS_A_LOCKED_FILE)
                if getattr(read_only, "value", None) is not True:
                    found.add(LOCKS)
        elif re.search(r"(?i)^duckdb:///(?!:memory:)|\battach\s", text_of(node) or ""):
            found |= {_READS_A_LOCKED_FILE, LOCKS}
    return found


def shared_pool(keys: Iterable[Hashable], new: Pool, instead_of: Pool | None) -> Pool:
    """The open pool that is registered under one of `keys`, or else `new`.

    A pool is not reused if it is `instead_of`, or if its code has been edited since it was made.
    """
    keys = list(keys)
    with _lock:
        pool = next((found for key in keys if (found := _pools.get(key)) and not found.is_closed), new)
        if pool is instead_of or any(pool.code.get(file, text) != text for file, text in new.code.items()):
            new.replaces, pool = (pool if pool.is_locked else None), new
        _pools.update(dict.fromkeys(keys, pool))
        pool.code |= new.code
        pool.data = new.data | pool.data
        pool.is_locked |= new.is_locked
        return pool
