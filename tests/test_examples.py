"""Every example notebook, and every Python example of the README and the manual, runs in a real kernel."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest

from notebook_tools.store.drafts import read_drafts
from tests.agents.provider import chat
from tests.kernels import kernel_in
from tests.model_server import model_server

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"(?P<skipped><!-- not run: .*-->\n)?^```python\n(?P<code>(?s:.*?))^```", re.MULTILINE)

# What each notebook must have shown, since a failing shell command raises nothing.
ANSWERS = {
    "01_quickstart": ["\n1310.0\n", "follows data/flats.csv", '"input_schema"', "INVALID_ARGUMENTS"],
    "02_data_tools": ["NO_SUCH_STATION", '"note":"signed with ***"'],
    "03_agent": ["Paid 40.00 with the key ***", "[(101, 40.0), (102, 0.0)]", "3 of 4 passed", "2 of 2", "nobody is"],
    "04_mcp": ['["Clean the data","Send the report"]', "NO_SUCH_TASK"],
    "05_package": ["Installed", "42.0"],
    "06_descriptions": ["The intervals of poor and good overlap"],
}


def examples_of(page):
    return [match["code"] for match in EXAMPLE.finditer(page.read_text(encoding="utf-8")) if not match["skipped"]]


def run_all(cells, folder):
    (folder / "tools.toml").write_text("format = 1\n")
    shutil.copytree(ROOT / "notebooks" / "data", folder / "data", copy_function=shutil.copy)
    with kernel_in(folder) as kernel:
        return "\n".join(kernel.run(cell) for cell in cells).replace("\r", "")


@pytest.mark.long
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "commit notebooks without their outputs"
    with model_server(lambda request: chat("I cannot say.")) as model:
        (tmp_path / ".env").write_text(
            f"NOTEBOOK_TOOLS_MODEL=ollama:m\nOLLAMA_BASE_URL={model.url}" * ("06" in path.name)
        )
        text = run_all([cell.source for cell in cells], tmp_path)
    for answer in ANSWERS[path.stem]:
        assert answer in text
    assert "Warning: " not in text
    assert path.stem != "05_package" or read_drafts(tmp_path) == []


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.stem)
def test_page(page, tmp_path):
    run_all(examples_of(page), tmp_path)  # each cell is asserted to succeed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
