"""The gallery in real JupyterLab, from running the cell to painted rows; and what a card adds to its cell."""

import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

from notebook_tools import NativePy
from notebook_tools.publishing.status import entry_for
from notebook_tools.store.registry_file import editing
from tests.benchmarks.harness import Row
from tests.jupyter.browser.lab import NO_BROWSER, find_browser, jupyter_server, open_lab
from tests.kernels import kernel_in

ROUNDS = 3
SOURCE = '''def {name}(region: str, year: int = 2020) -> float:
    """Total revenue of a region in a year, tax included."""
    return 1.2 * len(region) * year
'''
ONE_ROW_EACH = """
from ipywidgets import Button, HBox, Label, VBox
VBox([HBox([Label(f"tool_{n}"), Label("Total revenue."), Button(description="Open")]) for n in range(1000)])
"""
RUN_TO_PAINTED = """async (panel, [selector, count]) => {
    const cell = panel.content.activeCell.node, frame = () => new Promise(requestAnimationFrame);
    const started = performance.now();
    jupyterapp.commands.execute("notebook:run-cell");
    while (cell.querySelectorAll(selector).length < count) {
        if (performance.now() - started > 300_000) throw new Error(cell.innerText);
        await frame();
    }
    await frame();
    return (performance.now() - started) / 1000;
}"""


def rows():
    yield card_cost()
    if not find_browser():
        print(f"The gallery is not measured: {NO_BROWSER}", file=sys.stderr)
        return
    with jupyter_server(Path.cwd()) as server, open_lab(server) as lab:
        small, large = (first_gallery(lab, count) for count in (1_000, 10_000))
        peer = run_to_painted(lab, "peer/rows.ipynb", "import ipywidgets", ONE_ROW_EACH, ".widget-button", 1_000)
    yield Row("Gallery of 1,000 tools, run to rendered", small, limit=0.5)
    yield Row("The same, beside its peer", small, {"one ipywidgets row per tool": peer}, ratio=30)
    yield Row("Gallery of 10,000 tools, run to rendered", large, limit=3)


def first_gallery(lab, count):
    """The first `%tools` of a new kernel, so that reading tools.toml is part of it."""
    root = lab.server.root / str(count)
    publish_many(root, count)
    rendered = f'[role="option"][aria-setsize="{count + 6}"]'  # with the stock tools
    return statistics.median(
        run_to_painted(lab, f"{count}/{number}.ipynb", "%load_ext notebook_tools", "%tools", rendered, 10)
        for number in range(ROUNDS)
    )


def publish_many(root, count):
    model = entry_for(NativePy.createFromPySrc(SOURCE.format(name="model"), "model"), root)
    with editing(root) as file:
        for number in range(count):
            name = f"tool_{number}"
            file.put(replace(model, name=name, source=SOURCE.format(name=name)))


def run_to_painted(lab, notebook, setup, source, selector, count):
    lab.open(notebook)
    lab.run(setup)
    lab.add_cell(source)
    seconds = lab.on_notebook(RUN_TO_PAINTED, [selector, count])
    lab.close_all()
    return seconds


def card_cost():
    """A `%%tool` cell in a kernel, less the same function in a plain cell. Each tool is new, and so is its widget."""
    with kernel_in(Path.cwd()) as kernel:
        kernel.run("%load_ext notebook_tools\nimport pandas\nsales = pandas.DataFrame({'amount': range(1_000_000)})")

        def seconds(source, expected):
            started = time.perf_counter()
            assert expected in kernel.run(source)
            return time.perf_counter() - started

        added = []
        for number in range(15):
            source = SOURCE.format(name=f"tool_{number}").replace("region: str", "region: str, sales")
            added.append(seconds(f"%%tool --inject sales\n{source}", "1000000 x 1") - seconds(source, ""))
    return Row("A tool and its card, added to a cell", statistics.median(added), limit=0.05)
