"""A tool answers as it did in its notebook, beside other notebooks' tools and when it is exported."""

import subprocess
import sys

import nbformat
import pytest

from notebook_tools import Registry
from notebook_tools.jupyter.notebook_files import notebook_for
from notebook_tools.publishing.export.module_export import module_for
from notebook_tools.store.entry import Entry
from tests.kernels import kernel_in


def python(program, folder):
    return subprocess.run(
        [sys.executable, "-c", program], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def test_one_notebooks_setting_of_a_library_does_not_reach_the_tools_of_another(tmp_path):
    for name, setting in (("short", 'pd.set_option("display.precision", 1)'), ("usual", "")):
        source = f"def {name}() -> str:\n    return pd.Series([1.2345]).to_string(index=False).strip()"
        script = f"import pandas as pd\nfrom notebook_tools import tool\n{setting}\n@tool\n{source}\n{name}.publish()"
        (tmp_path / f"{name}.py").write_text(script)
        subprocess.run([sys.executable, f"{name}.py"], check=True, capture_output=True)
    tools = Registry.open()
    assert [tools["short"].call(), tools["usual"].call(), tools.invoke("short").text] == ["1.2", "1.2345", "1.2"]


@pytest.mark.parametrize("form", ["python", "notebook"])
def test_an_export_loads_in_the_tools_folder(tmp_path, form):
    (tmp_path / "notebooks").mkdir()
    for folder, word in ((tmp_path, "wrong"), (tmp_path / "notebooks", "right")):
        (folder / "word").write_text(word)
    (tmp_path / "tools.toml").write_text("format = 2")
    entry = Entry("word", folder="notebooks", source="text = open('word').read()\n\n\ndef word():\n    return text\n")
    asked = "print(word.call(), open('word').read())"
    if form == "python":
        assert python(module_for([entry], tmp_path) + asked, tmp_path) == "right wrong\n"
        return
    with kernel_in(tmp_path) as kernel:
        for cell in nbformat.reads(notebook_for([entry]), 4).cells[:-1]:
            kernel.run(cell.source if cell.cell_type == "code" else "pass")
        assert kernel.run(asked).strip() == "right wrong"
