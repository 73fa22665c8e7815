import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from notebook_tools import NativePy, Registry, ToolError, Toolset
from notebook_tools.cli import main
from notebook_tools.jupyter.headless import read_notebook
from notebook_tools.publishing.export.module_export import module_for
from notebook_tools.publishing.export.renaming import renamed
from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import RegistryFile
from tests.kernels import kernel_in, notebook_of
from tests.publishing.every_style import ANSWERS, CELLS, FORMAT_1, SECRETS, answers

FILE = Path("tools.toml")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A project in which the notebook of every style was published by the command."""
    folder = tmp_path_factory.mktemp("published")
    shutil.copytree(FORMAT_1, folder, dirs_exist_ok=True)
    (folder / FILE).write_text("format = 1\n")
    nbformat.write(notebook_of(*CELLS), folder / "shop.ipynb")
    command = [sys.executable, "-m", "notebook_tools", "publish", folder / "shop.ipynb"]
    done = subprocess.run(command, env=os.environ | SECRETS, cwd=folder.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder, done


@pytest.fixture
def project(published, tmp_path, monkeypatch):
    shutil.copytree(published[0], tmp_path, dirs_exist_ok=True)
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("shop_units", None)


def test_a_notebook_is_published_with_progress_and_without_its_secrets(published, project):
    folder, done = published
    assert answers(Registry.open()) == ANSWERS
    assert f"cell {len(CELLS)} of {len(CELLS)}" in done.stderr and "RATE  float: made by 1 statement" in done.stderr
    assert "price: added, version 1" in done.stdout
    assert {entry.notebook for entry in RegistryFile.read().entries.values()} == {"shop.ipynb"}
    written = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    assert b"planted" not in b"".join([*written, done.stdout.encode(), done.stderr.encode()])
    assert str(folder) not in FILE.read_text()


def test_loading_and_publishing_again_changes_nothing(project):
    before = FILE.read_bytes()
    with kernel_in(project) as kernel:
        kernel.run("%load_ext notebook_tools\nfrom notebook_tools.tools import catalogue as _drafts")
        for name in ANSWERS:
            kernel.run(f"%tool_load {name}\n_cell = get_ipython().payload_manager.read_payload()[0]['text']")
            cell = json.loads(kernel.run("print(__import__('json').dumps(_cell))"))
            assert cell.startswith(f"%%tool {name}") is (name in ("price", "values", "weather", "in-stock", "lookup"))
            kernel.run(cell)
            assert "is unchanged" in kernel.run(f"(_drafts.find({name!r}) or globals()[{name!r}]).publish();"), cell
        assert FILE.read_bytes() == before

        kernel.run("price.action = 'read_personal'\nprice.publish();")  # loaded here, so no `replace`
    assert Registry.open()["price"].action == "read_personal"


def test_an_exported_notebook_gives_the_same_registry(project):
    assert main(["export", "--to", "notebook", "-o", "all.ipynb"]) == 0
    nbformat.validate(nbformat.read("all.ipynb", 4))
    assert main(["publish", "all.ipynb", "--check"]) == 0


def lint(file):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", "E4,E7,E9,F,I,W", file]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def test_an_exported_module_is_lint_clean_and_answers_the_same(project):
    assert main(["export", "--to", "python", "-o", "exported.py"]) == 0
    assert lint("exported.py") == "All checks passed!"
    tools = runpy.run_path("exported.py")
    assert answers(Toolset(tools[name.removeprefix("in-")] for name in ANSWERS)) == ANSWERS
    assert Path("exported.py").read_text().count("def with_tax") == 1


def test_tools_that_mean_different_things_by_one_name_stay_apart():
    taxed = "RATE = {}\ndef taxed(x):\n    return x * RATE\ndef {}(x: int):\n    return sum([taxed(x)])\n"
    sources = {
        "double": taxed.format(2, "double"),
        "triple": taxed.format(3, "triple"),
        "sum": "def sum(x: int):\n    return -x\n",
        "year": "import datetime\ndef year(x: int):\n    return datetime.date(x, 1, 1).year\n",
        "hour": "from datetime import datetime\ndef hour(x: int):\n    return datetime(2000, 1, 1, x).hour\n",
        "more": taxed.format(10, "double") + "def more(x: int):\n    return double(x) + 1\n",
    }
    Path("joined.py").write_text(module_for([Entry(name, source=source) for name, source in sources.items()], Path()))
    tools = Toolset(value for value in runpy.run_path("joined.py").values() if isinstance(value, NativePy))
    expected = {"double": 10, "triple": 15, "sum": -5, "year": 5, "hour": 5, "more": 51}
    assert {tool.name: tool.call(x=5) for tool in tools} == expected
    assert lint("joined.py") == "All checks passed!"


@pytest.mark.parametrize(
    "marked",
    [
        "§ = 1  # rate\nprint('é', §, f'{§}', x.rate, dict(rate=§))",
        "def f(rate=§):\n    return rate\ndef g():\n    global §\n    § += 1",
        "try:\n    pass\nexcept OSError as §:\n    print(§)",
        "match x:\n    case [§, *_]:\n        print(§, [rate for rate in x])",
        "import numpy as §\r\nprint(f'''{1}\r\n{§.pi}''')\r\ndel §\r\n",
        "from typing import *\ndef f(a: Annotated[§, Field(description='rate', le=§)], b: Literal['rate']): ...",
        "§(2024, 1, 31)",
        "def f():\n    rate = 1\n    return lambda: rate",
        "class A:\n    rate: § = §\n    def rate(self):\n        return §",
        "@wrap\nclass §:\n    a: 'list[§]'\n    b: Literal['rate']\n    c: Annotated['§', 'rate']",
    ],
)
def test_renaming_touches_only_the_global(marked):
    assert renamed(marked.replace("§", "rate"), "rate", "rate_2") == marked.replace("§", "rate_2")


def test_an_import_is_renamed_by_an_alias():
    source = "import os, rate\nfrom a import b, rate\ndef f():\n    import rate\n    return rate\nrate.x"
    expected = "import os, rate as r\nfrom a import b, rate as r\ndef f():\n    import rate\n    return rate\nr.x"
    assert renamed(source, "rate", "r") == expected


def test_what_cannot_be_renamed_is_refused():
    with pytest.raises(ToolError, match="one at a time"):
        renamed("import os.path", "os", "os_2")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"code"', '"Code"', "cell 1 is not of the type"),
        ('"nbformat": 4', '"nbformat": "4"', "`nbformat` is not a version"),
        (' "cells"', '<<<<<<< HEAD\n "cells"', "line 2: this is a merge marker"),
        ('"x = 1"', '"x = 1",', "not JSON.* line "),
    ],
)
def test_a_damaged_notebook_is_refused_with_the_cause(old, new, message):
    Path("a.ipynb").write_text(nbformat.writes(notebook_of("x = 1")).replace(old, new))
    with pytest.raises(ToolError, match=message):
        read_notebook(Path("a.ipynb"))


def tool_cell(name, answer):
    return f"from notebook_tools import *\n@tool\ndef {name}():\n    return {answer}\n"


def test_check_all_and_a_failing_run(capfd):
    twice = [tool_cell("one", 0) + "one.publish()", tool_cell("one", 1) + "one.publish()", tool_cell("two", 2)]
    cells = [*twice, "assert Registry.open()['one'].call() == 1"]
    Path("a.ipynb").write_text("\ufeff" + nbformat.writes(notebook_of(*cells)), encoding="utf-8", newline="\r\n")
    assert main(["publish", "a.ipynb", "--check"]) == 1
    assert "one: would be added" in capfd.readouterr().out
    assert os.listdir() == ["a.ipynb"]

    assert main(["publish", "a.ipynb", "--all"]) == 0
    assert {name: entry.version for name, entry in RegistryFile.read().entries.items()} == {"one": 1, "two": 1}

    before = FILE.read_bytes()
    nbformat.write(notebook_of(twice[0], "1 / 0"), "a.ipynb")
    assert main(["publish", "a.ipynb"]) == 1
    assert "failed at cell 2 of 2, so nothing was published.\nZeroDivisionError" in capfd.readouterr().err
    assert FILE.read_bytes() == before


def test_a_notebook_is_known_under_vs_code_and_when_run_without_a_name(tmp_path):
    first = tool_cell("one", 1) + f"__vsc_ipynb_file__ = {str(tmp_path / 'a.ipynb')!r}\none.publish();"
    second = tool_cell("one", 2) + "del __vsc_ipynb_file__\none.publish();"
    nbformat.write(notebook_of(first, second), "a.ipynb")
    with kernel_in(tmp_path) as kernel:
        kernel.run(first)
        kernel.run(second)
        assert "replace=True" in str(kernel.attempt(tool_cell("one", 3) + "one.publish();").outputs)
    entry = RegistryFile.read().entries["one"]
    assert (entry.notebook, entry.version) == ("a.ipynb", 2)
