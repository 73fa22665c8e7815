"""`new`: a folder that builds and runs as it is."""

import keyword
import os
import re
import shutil
import sys
from pathlib import Path
from string import Template

from notebook_tools.core.errors import ToolError
from notebook_tools.packages.describing import describe
from notebook_tools.store.atomic import write_atomic
from notebook_tools.store.manifest import package_name_problem
from notebook_tools.store.project import REGISTRY_NAME

_MANIFEST = '''\
format = 1

[package]
name = "$name"
version = "0.1.0"
description = ""

[pip]
# What the tools import, such as "pypdf==4.3.1". An installed package gets an environment of its own.
packages = []

[[agents]]
id = "$name"
name = "$title"
mission = """
Answer questions about the text that the user gives. Count with the tool; never guess.
"""
examples = ["How many words are in: to be or not to be?"]

[agents.defaults]
# model = "provider:name"  # or give `run` a --model, or set NOTEBOOK_TOOLS_MODEL
access = ["pkg:$name/count_words"]
autonomy = "assisted"

# `notebook-tools describe` writes the [[tools]] entries from the modules under tools/.
'''

_MODULE = '''\
"""The tools of $name. After a change to a signature or a decorator, run `notebook-tools describe`."""

from typing import Annotated

from notebook_tools import DomainError, tool


@tool(action="read", examples=[{"text": "to be or not to be"}])
def count_words(text: Annotated[str, "The text to count."]) -> int:
    """Count the words of a text."""
    if not text.strip():
        raise DomainError("EMPTY_TEXT", "There is no text to count.")
    return len(text.split())
'''

_TEST = '''\
"""Calls the tools as a model would, through the entries of tools.toml. Run it with `pytest`."""

from pathlib import Path

from notebook_tools import Registry

tools = Registry.open(Path(__file__).parent.parent)


def test_counts_the_words():
    assert tools.invoke("count_words", {"text": "to be or not to be"}).value == 6


def test_tells_the_model_about_an_empty_text():
    assert tools.invoke("count_words", {"text": " "}).error.code == "EMPTY_TEXT"
'''

# A module under tools/ is importable by its bare name, so with one of these names it would shadow a dependency.
_TAKEN = {*sys.stdlib_module_names, "tools", "notebook_tools", "pydantic", "packaging", "jsonschema_rs", "dotenv"}
_IGNORED = ".env\n*.toolpack\n__pycache__/\n"


def new(path: str | os.PathLike[str]) -> Path:
    """Start a package in a new or empty folder, whose name is the package's. Returns the folder."""
    folder = Path(path).expanduser().resolve()
    name = folder.name
    if problem := package_name_problem(name):
        near = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
        raise ToolError(f"A package's name {problem}." + ("" if package_name_problem(near) else f" Try {near!r}."))
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(child.name != ".git" for child in folder.iterdir())):
        raise ToolError(
            f"{folder} exists already. Choose another name. To make a package of a project, "
            f"add a [package] table with a name and a version to its {REGISTRY_NAME}."
        )
    try:
        for relative, text in _files(name).items():
            write_atomic(folder / relative, text)
        describe(folder)
    except BaseException:
        if not existed:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def _files(name: str) -> dict[str, str]:
    module = name.replace("-", "_")
    if not module.isidentifier() or keyword.iskeyword(module) or module in _TAKEN:
        module = f"tools_{module}"
    words = {"name": name, "title": re.sub("[-_]+", " ", name).capitalize()}
    texts = {
        REGISTRY_NAME: _MANIFEST,
        f"tools/{module}.py": _MODULE,
        f"tests/test_{module}.py": _TEST,
        ".gitignore": _IGNORED,
    }
    return {relative: Template(text).substitute(words) for relative, text in texts.items()}
