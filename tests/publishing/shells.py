"""A terminal IPython shell in this process, for tests that need many histories."""

import linecache
import sys
from contextlib import contextmanager

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config


@contextmanager
def shell_here():
    config = Config()
    config.HistoryManager.enabled = False
    main, known = sys.modules["__main__"], set(linecache.cache)
    shell = InteractiveShell.instance(config=config)
    shell.showtraceback = lambda *args, **kwargs: None  # cells fail on purpose, and formatting that is slow
    try:
        yield shell
    finally:
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = main
        for name in linecache.cache.keys() - known:
            del linecache.cache[name]


def start(shell):
    """Forget all that has run, and import the tools' names."""
    for name in [name for name in shell.user_ns if name not in shell.user_ns_hidden and name[0] != "_"]:
        del shell.user_ns[name]
    history = shell.history_manager
    history.input_hist_parsed[:] = history.input_hist_raw[:] = [""]
    getattr(history, "exceptions", {}).clear()
    shell.execution_count = 1
    for name in [name for name in linecache.cache if name.startswith("<ipython-input")]:
        del linecache.cache[name]
    run(shell, "from notebook_tools import C3Method, InjectedArg, NativePy, Toolset, tool")


def run(shell, *cells, store_history=True):
    for cell in cells:
        shell.run_cell(cell, store_history=store_history).raise_error()
