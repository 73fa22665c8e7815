"""Cards, galleries and drafts in real kernels."""

import json

import pytest

from notebook_tools.store.drafts import drafts_path, read_drafts
from tests.kernels import kernel_in

WIDGET = "application/vnd.jupyter.widget-view+json"
COUNT = "print(len(ipywidgets.Widget.get_manager_state()['state']))"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def kernel(project):
    with kernel_in(project) as running:
        running.run(
            "%load_ext notebook_tools\nimport ipywidgets\nfrom notebook_tools import InjectedArg, NativePy, tool"
        )
        yield running


def shown_by(kernel, source):
    """Run a cell, and give a function that reads what its widget holds now."""
    [output] = kernel.attempt(source).outputs
    assert {"text/plain", "text/html", WIDGET} <= output.data.keys()
    return lambda: kernel.client.widget_state[output.data[WIDGET]["model_id"]]["data"]


def test_a_card_follows_edits_publishing_and_its_cell(kernel):
    cell = "%%tool\ndef scale(n: int, by: int = 2):\n    return n * by"
    card = shown_by(kernel, cell)
    assert (list(card()["schema"]["properties"]), card()["status"]) == (["n", "by"], "draft")
    kernel.run("scale.updateNonLlmKwargs([InjectedArg('by', 3)]);")
    assert (list(card()["schema"]["properties"]), card()["injected"][0]["shown"]) == (["n"], "3")
    kernel.run("scale.publish();")
    assert card()["status"] == "published"
    kernel.run(cell + " + 1")
    assert card()["status"] == "changed"
    kernel.run(cell)
    assert card()["status"] == "published"
    kernel.run("scale.unpublish();")
    assert card()["status"] == "draft"


def test_a_card_follows_the_variables_and_helpers_of_other_cells(kernel):
    kernel.run("def tax(amount): return amount * 1.2")
    card = shown_by(kernel, "%%tool --inject net\ndef gross(net): return tax(net)")
    assert "not defined yet" in card()["injected"][0]["shown"]
    kernel.run("net = 50")
    assert card()["injected"][0]["shown"] == "50"
    kernel.run("gross.publish();")
    assert card()["status"] == "published"
    kernel.run("def tax(amount): return amount * 1.25")
    assert card()["status"] == "changed"


@pytest.mark.parametrize(
    "cell",
    ["%%tool\ndef again(n: int): return n", "NativePy.createFromPySrc('def anew(): ...', 'anew')", "%tools"],
)
def test_running_a_cell_200_times_leaks_no_widgets(kernel, cell):
    shown_by(kernel, cell)
    before = kernel.run(COUNT)
    repeated = kernel.attempt(f"for _ in range(200): get_ipython().run_cell({cell!r})")
    assert sum(WIDGET in output.data for output in repeated.outputs) == 200
    assert kernel.run(COUNT) == before


def test_a_closed_widget_is_replaced(kernel):
    cell = "%%tool\ndef closed(): ..."
    shown_by(kernel, cell)
    shown_by(kernel, "%tools")
    kernel.run("ipywidgets.Widget.close_all()\nclosed.timeout = 3")
    assert shown_by(kernel, cell)()["name"] == "closed"
    assert shown_by(kernel, "%tools")()["rows"]


def test_the_gallery_follows_this_kernel_and_others(kernel, project):
    gallery = shown_by(kernel, "%tools")
    kernel.run("@tool\ndef decorated(): 'By decorator.'")
    assert [row["summary"] for row in gallery()["rows"] if row["name"] == "decorated"] == ["By decorator."]

    kernel.run("rates = {'eu': 2}")
    kernel.run('%%tool --inject rates --inject unit="kg"\ndef weigh(n: int, rates, unit): return n * rates["eu"], unit')
    kernel.run("%%tool\ndef leaky():\n    password = 'plum-tractor-velvet'\n    return password")
    with kernel_in(project) as other:  # which never loads the extension
        other.run("from notebook_tools import Gallery, NativePy, tool\n@tool\ndef theirs(): ...")
        other.run("NativePy.createFromPySrc('def made(): ...', 'made');")
        assert other.run("weigh = rates = 5\nGallery()['weigh'].call(n=2), weigh") == "((4, 'kg'), 5)"
        assert "a secret is typed" in str(other.attempt("Gallery()['leaky']").outputs)
    assert {"decorated", "theirs", "made"} <= {details.name for details in read_drafts(project)}
    kernel.run("pass")
    assert {"theirs", "made"} <= {row["name"] for row in gallery()["rows"]}
    saved = json.dumps([list(kernel.client.widget_state.values()), [cell.outputs for cell in kernel.client.nb.cells]])
    assert "plum-tractor-velvet" not in saved + drafts_path(project).read_text()


def test_a_project_that_cannot_keep_drafts_says_so_and_still_works(kernel, tmp_path, project):
    (tmp_path / ".notebook-tools").write_text("in the way")
    kernel.run(f"import os\nos.chdir({str(tmp_path)!r})")
    assert shown_by(kernel, "%%tool\ndef unkept(): ...")()["name"] == "unkept"
    gallery = shown_by(kernel, "%tools")()
    kernel.run(f"os.chdir({str(project)!r})")
    assert "unkept" in [row["name"] for row in gallery["rows"]]
    assert any("Drafts are not being kept" in problem for problem in gallery["problems"])
