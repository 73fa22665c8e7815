"""The notebooks under `messy/`, and what runs in the kernel and in the fresh process to try one.

A notebook starts with `==== title`, has `key: value` lines that say what must hold, and then its cells, each under
`----` (or `---- fails`). Its tool is the variable `t`. Every secret in them starts with PLANTED.
"""

import decimal
import gc
import importlib
import json
import linecache
import os
import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from notebook_tools import Registry, ToolError
from notebook_tools.publishing.status import status
from notebook_tools.tools import catalogue

PRELUDE = "%load_ext notebook_tools\nfrom notebook_tools import C3Method, InjectedArg, NativePy, Tool, c3, tool"


@dataclass
class Messy:
    title: str
    facts: dict
    cells: list

    def one(self, key, default=None):
        return self.facts[key][0] if self.facts[key] else default

    def pairs(self, key, separator=" = "):
        return [tuple(line.split(separator, 1)) for line in self.facts[key]]

    @property
    def arguments(self):
        return [arguments for arguments, _ in self.pairs("call", " -> ")]

    @property
    def answers(self):
        return [json.loads(answer) for _, answer in self.pairs("call", " -> ")]

    def lay_out(self, root):
        """Write its project, and give the folder that the notebook is in."""
        folder = root / self.one("folder", ".")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in [("pyproject.toml", '""'), *self.pairs("file")]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(json.loads(text))
        return folder


def read_all():
    for file in sorted(Path(__file__).with_name("messy").glob("*.txt")):
        for text in re.split(r"^==== ", file.read_text(encoding="utf-8"), flags=re.M)[1:]:
            head, *parts = re.split(r"^----( fails)?\n", text, flags=re.M)
            title, *lines = head.splitlines()
            facts = defaultdict(list)
            for key, value in (line.split(": ", 1) for line in lines):
                facts[key].append(value)
            yield Messy(title, facts, [(c.strip(), bool(f)) for f, c in zip(parts[::2], parts[1::2], strict=True)])


_START = {"environment": dict(os.environ), "path": list(sys.path)}


def start_over(shell, folder, variables):
    """Make the kernel as good as new, in another project."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(_START["environment"] | variables)
    sys.path[:] = _START["path"]
    sys.path_importer_cache.clear()
    for name in [name for name in sys.modules if name.startswith("messy_")]:
        del sys.modules[name]
    for name in catalogue.drafts():
        catalogue.discard(name)
    decimal.setcontext(decimal.DefaultContext.copy())
    gc.freeze()  # a reset collects garbage
    shell.compile.reset_compiler_flags()
    shell.reset(new_session=True)
    shell.execution_count = 1
    getattr(linecache, "_ipython_cache", {}).clear()  # from which IPython 7 fills the cache again
    linecache.clearcache()
    importlib.import_module("numpy").set_printoptions(precision=8)


def try_out(tool, root, arguments):
    """In the kernel: publish, call the live tool, and say what happened."""
    try:
        tool.publish()
    except ToolError as error:
        outcome = {"refused": getattr(error, "names", None), "message": str(error)}
    else:
        outcome = {"live": answers_of(tool, arguments), "status": vars(status(tool))}
    Path(root, "outcome.json").write_text(json.dumps(outcome))


def answers_of(tool, arguments):
    results = [tool.invoke(each) for each in arguments]
    return [result.value if result.ok else f"{result.text} {result.error.advice}" for result in results]


def call_published(root, name, arguments, variables, elsewhere):
    """In a process that never saw the notebook."""
    os.chdir(elsewhere)
    os.environ.update(variables)
    return answers_of(Registry.open(root)[name], arguments)
