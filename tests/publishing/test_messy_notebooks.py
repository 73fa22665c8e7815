"""Each messy notebook, run in a real kernel, gives the same results in a fresh process or is refused by name."""

import json
import multiprocessing
from pathlib import Path

import nbformat
import pytest

from notebook_tools.jupyter.notebook_files import cell_for
from notebook_tools.store.registry_file import RegistryFile
from tests.kernels import kernel_in, shown
from tests.publishing.messy_notebooks import PRELUDE, call_published, read_all

NOTEBOOKS = list(read_all())
HELPERS = "__import__('tests.publishing.messy_notebooks').publishing.messy_notebooks"
LIBRARIES = [
    *("notebook_tools.publishing." + name for name in ("registry", "loading")),
    *("notebook_tools.tools." + name for name in ("classes", "c3", "decorator")),
    *("notebook_tools.core." + name for name in ("call", "model_inputs", "schema_inputs")),
    *("jsonschema", "pandas", "pydantic.main", "pydantic.type_adapter", "filelock"),
]
each_notebook = pytest.mark.parametrize("messy", NOTEBOOKS, ids=lambda messy: messy.title.replace(" ", "-"))


def prepare(kernel):
    kernel.run(f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); {HELPERS}")
    return kernel


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with kernel_in(tmp_path_factory.mktemp("kernel")) as running:
        yield prepare(running)


@pytest.fixture(scope="module")
def fresh():
    """Each call gets a process of its own, forked from one that has imported libraries and nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(LIBRARIES)
    with context.Pool(1, maxtasksperchild=1) as pool:
        yield lambda *arguments: pool.apply(call_published, arguments)


def run(kernel, folder, messy, cells):
    del kernel.client.nb.cells[:]
    kernel.run(f"{HELPERS}.start_over(get_ipython(), {str(folder)!r}, {dict(messy.pairs('env'))})")
    for source, fails in cells:
        cell = kernel.attempt(source)
        assert any(output.output_type == "error" for output in cell.outputs) == fails, shown(cell)


def try_out(kernel, root, variable, arguments):
    report = kernel.run(f"{HELPERS}.try_out({variable}, {str(root)!r}, {arguments})")
    return json.loads((root / "outcome.json").read_text()), report


@each_notebook
def test_a_messy_notebook(messy, kernel, fresh, tmp_path):
    root, name = tmp_path / "project", messy.one("tool", "t")
    folder = messy.lay_out(root)
    run(kernel, folder, messy, messy.cells if messy.one("bare") else [(PRELUDE, False), *messy.cells])
    outcome, report = try_out(kernel, root, "t", messy.arguments)
    print(report)
    assert "PLANTED" not in json.dumps([cell.outputs for cell in kernel.client.nb.cells])
    if messy.one("refused"):
        assert sorted(outcome.get("refused") or ()) == sorted(messy.one("refused").split(", ")), outcome
        assert all(text in outcome["message"] for text in messy.facts["says"]), outcome["message"]
        assert "PLANTED" not in outcome["message"]
        assert not (root / "tools.toml").exists() and not (root / "tools.data").exists()
        return
    assert "message" not in outcome, outcome["message"]
    entry, stored = RegistryFile.read(root).entries[name], (root / "tools.toml").read_text()
    print(entry.source)
    assert "PLANTED" not in stored
    assert str(tmp_path) not in stored
    assert entry.module == messy.one("module")
    assert "; ".join(saved.name for saved in entry.saved) == messy.one("saved", "")
    assert [text for text in messy.facts["has"] if text not in entry.source] == []
    assert [text for text in messy.facts["lacks"] if text in entry.source] == []
    assert all(text in report for text in messy.facts["says"])
    assert {needed.split("==")[0].lower() for needed in entry.requirements} >= set(messy.facts["requires"])
    assert outcome["live"] == ([json.loads(answer) for answer in messy.facts["live"]] or messy.answers)
    assert outcome["status"]["state"] == "published", outcome["status"]
    variables = dict(messy.pairs("env") + messy.pairs("fresh"))
    assert fresh(root, name, messy.arguments, variables, tmp_path) == messy.answers
    if entry.source is not None:
        run(kernel, folder, messy, [("%load_ext notebook_tools", False), (cell_for(name, root), False)])
        again = kernel.run(f"print({HELPERS}.status({HELPERS}.catalogue.find({name!r})))")
        assert "state='published'" in again, again.replace("\\n", "\n")


def test_a_saved_notebook_keeps_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "PLANTED-in-the-environment")
    with kernel_in(tmp_path) as own:
        own.run(PRELUDE + '\nimport os\nTOKEN = os.environ["SHOP_TOKEN"]\nHEADERS = {"Authorization": TOKEN}')
        own.run('%%tool --inject api_key=TOKEN\ndef t(api_key: str) -> int:\n    "Size."\n    return len(HEADERS)')
        report = own.run("t.publish()")
        own.client.set_widgets_metadata()
    assert "follows $SHOP_TOKEN" in report
    assert "PLANTED" not in nbformat.writes(own.client.nb) + (tmp_path / "tools.toml").read_text()
