"""The card and the gallery in Jupyter Notebook 7. `.ci/versions` installs it."""

import tomllib

import nbformat
import pytest
from playwright.sync_api import expect

from tests.jupyter.browser.lab import box, button, result

pytest.importorskip("notebook")

CELL = '''%%tool --action read
def shout(text: str) -> str:
    """Say it loudly."""
    return text.upper()'''


def test_write_try_publish_and_find(lab):
    (folder := lab.server.root / "plain" / ".git").mkdir(parents=True)
    cells = list(map(nbformat.v4.new_code_cell, ["%load_ext notebook_tools", CELL, "%tools"]))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), folder.parent / "a.ipynb")
    lab.page.goto(f"{lab.server.url}notebooks/plain/a.ipynb")
    lab.page.locator(".jp-NotebookKernelLogo img").wait_for()
    lab.page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for(state="attached")
    lab.page.locator(".jp-Cell .cm-content").first.click()
    for _ in cells:
        lab.page.keyboard.press("Shift+Enter")

    card = lab.page.locator(".jp-Cell").nth(1).get_by_role("region", name="Tool shout")
    button(card, "Try it").click()
    box(card, "text").fill("tea")
    button(card, "Run").click()
    expect(result(card)).to_have_text("TEA")
    button(card, "Publish").click()
    expect(card).to_contain_text("Published shout to tools.toml")
    [entry] = tomllib.loads((folder.parent / "tools.toml").read_text())["tools"]
    assert (entry["name"], entry["notebook"]) == ("shout", "a.ipynb")
    expect(lab.page.locator(".jp-Cell").nth(2).get_by_role("option", name="shout")).to_contain_text("Published")

    lab.page.on("dialog", lambda dialog: dialog.accept())  # about unsaved changes
    lab.page.goto(f"{lab.server.url}lab?reset")
    lab.wait_until_ready()
