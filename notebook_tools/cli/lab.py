"""`notebook-tools lab`: JupyterLab on the current folder, or in a clone on a copy of the quick-start notebook."""

import argparse
import os
import shutil
import sysconfig
from pathlib import Path

from notebook_tools.core.extras import require

PASSES_ARGUMENTS_ON = True

QUICKSTART = Path("notebooks", "01_quickstart.ipynb")
PLAYGROUND = "playground"


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.usage = "%(prog)s [-h] [JUPYTERLAB_ARGUMENT ...]"
    parser.epilog = "Every other argument goes to JupyterLab, such as --no-browser, --port=8899 or a notebook to open."


def run(args: argparse.Namespace) -> int:
    """Run JupyterLab in this process until it is stopped."""
    lab = require("jupyterlab.labapp", "lab")
    # So that `!notebook-tools` works in a cell, also where this environment is not activated.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    lab.LabApp.launch_instance(argv=[*for_root(), *lab_arguments(args.passed_on, Path.cwd())])
    return 0


def for_root() -> list[str]:
    """The argument that lets JupyterLab run as root, as in a container. It still listens on loopback, with a token."""
    return ["--ServerApp.allow_root=True"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []


def lab_arguments(given: list[str], folder: Path) -> list[str]:
    """JupyterLab's arguments. In a clone they open the quick start, unless the person names a file or a folder."""
    clone = _clone_around(folder.resolve())
    if clone is None or any(_names_a_place(argument, folder) for argument in given):
        return given
    _fill_playground(clone)
    # As the default page and not as a file to open, so that the address which --no-browser prints leads there too.
    return [f"--ServerApp.root_dir={clone}", f"--LabApp.default_url=/lab/tree/{PLAYGROUND}/{QUICKSTART.name}", *given]


def _clone_around(folder: Path) -> Path | None:
    return next(
        (
            candidate
            for candidate in (folder, *folder.parents)
            if (candidate / QUICKSTART).is_file() and (candidate / "notebook_tools" / "cli").is_dir()
        ),
        None,
    )


def _names_a_place(argument: str, folder: Path) -> bool:
    if argument.startswith("-"):
        return any(option in argument for option in ("notebook-dir", "root_dir", "default_url"))
    return (folder / argument).exists()


def _fill_playground(clone: Path) -> None:
    """Copy the notebooks to a project of their own that git ignores, since JupyterLab saves as one works.

    Files that are there already hold the person's edits, and stay.
    """
    playground = clone / PLAYGROUND
    leave_out = shutil.ignore_patterns(".*", "__pycache__", "tools.toml")
    shutil.copytree(
        clone / QUICKSTART.parent, playground, ignore=leave_out, copy_function=_copy_new, dirs_exist_ok=True
    )
    for name, text in {".gitignore": "*\n", "tools.toml": "format = 1\n"}.items():
        if not (playground / name).exists():
            (playground / name).write_text(text, encoding="utf-8")


def _copy_new(source: str, destination: str) -> None:
    if not Path(destination).exists():
        shutil.copyfile(source, destination)
