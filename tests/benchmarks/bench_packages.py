"""`build` and `install`, as whole commands, beside building and installing the same files as a wheel with uv."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

from notebook_tools.packages import describe, new, uninstall
from notebook_tools.store.installed import installed_names
from notebook_tools.workers.environments import WORKER_NEEDS
from tests.benchmarks.harness import race

TOOL = '''

@tool(action="read")
def total_{0}(region: Annotated[str, "Sales region"], year: int = 2026) -> float:
    """The total of a region in table {0}."""
    return sum(map(len, project_path("data/table_{0}.csv").read_text().splitlines()))
'''

PYPROJECT = """
[project]
name = "{0}"
version = "0.1.0"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[tool.hatch.build.targets.wheel]
include = ["tools", "data", "tools.toml"]
"""


def large():
    """1,000 tools in 50 modules, each with a table of 50 kB."""
    folder, numbers = new("large"), random.Random(0)
    (folder / "data").mkdir()
    for module in range(50):
        tools = range(module * 20, module * 20 + 20)
        imports = "from typing import Annotated\n\nfrom notebook_tools import project_path, tool\n"
        (folder / f"tools/part_{module}.py").write_text(imports + "".join(map(TOOL.format, tools)))
        for number in tools:
            table = "".join(f"{row},north coast,{numbers.random():.12f},paid in cash,ok\n" for row in range(1_050))
            (folder / f"data/table_{number}.csv").write_text(table)
    describe(folder)
    return folder


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def ours(*arguments):
    return run(sys.executable, "-m", "notebook_tools", *arguments)


def rows_of(folder, label):
    name = folder.name
    archive, wheel = Path(f"{name}-0.1.0.toolpack"), Path(f"{name}-0.1.0-py2.py3-none-any.whl")
    (folder / "pyproject.toml").write_text(PYPROJECT.format(name))

    def build_ours():
        archive.unlink(missing_ok=True)
        ours("build", folder)
        return archive

    def build_wheel():
        wheel.unlink(missing_ok=True)
        run("uv", "build", "--wheel", "--python", sys.executable, "--out-dir", ".", folder)
        return wheel

    def install_ours():
        if name in installed_names():
            uninstall(name)
        ours("install", archive)
        return name in installed_names()

    def install_wheel():
        shutil.rmtree("venv", ignore_errors=True)
        run("uv", "venv", "--python", sys.executable, "venv")
        run("uv", "pip", "install", "--python", "venv", "--refresh-package", name, wheel, *WORKER_NEEDS)
        return any(Path("venv").glob("lib/*/site-packages/tools.toml"))

    yield race(f"`build`, {label}", build_ours, {"uv build": build_wheel}, check=Path.exists, rounds=3)
    yield race(f"`install`, {label}", install_ours, {"uv venv and pip install": install_wheel}, check=bool, rounds=3)


def rows():
    yield from rows_of(new("small"), "1 tool")
    yield from rows_of(large(), "1,000 tools and 50 MB of CSV")
