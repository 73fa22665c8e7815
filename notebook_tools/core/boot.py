"""Running one of our modules in another environment. This file is the script that does it.

It imports the package from where it lies, without putting that folder on `sys.path`. So the other process runs the
very code of this one, needs no index that has it, and sees none of the packages that are installed beside it.
"""

import importlib.util
import os
import runpy
import sys


def command(interpreter: str | os.PathLike[str], module: str) -> list[str]:
    """The command for `python -m module` in an interpreter that lacks this package. Arguments may follow."""
    return [os.fspath(interpreter), "-P", "-u", __file__, module]


def _import_our_package() -> None:
    folder = os.path.dirname(os.path.dirname(__file__))
    spec = importlib.util.spec_from_file_location("notebook_tools", os.path.join(folder, "__init__.py"))
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


if __name__ in ("__main__", "__mp_main__"):  # the second, in a process that a tool starts with multiprocessing
    _import_our_package()

if __name__ == "__main__":
    runpy.run_module(sys.argv.pop(1), run_name="__main__")
