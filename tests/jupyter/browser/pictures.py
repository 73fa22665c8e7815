"""Take the pictures in docs/images: `python -m tests.jupyter.browser.pictures`."""

import shutil
import tempfile
from pathlib import Path

from tests.agents.provider import chat_stream, serving
from tests.jupyter.browser.lab import box, button, jupyter_server, open_lab
from tests.test_examples import ROOT, examples_of

IMAGES = ROOT / "docs" / "images"


def take(lab, model):
    """The tutorial's own cells. The model is a stand-in."""
    project = lab.server.root / "rents"
    (project / ".git").mkdir(parents=True)
    shutil.copytree(ROOT / "notebooks" / "data", project / "data")
    (project / ".env").write_text(f"OLLAMA_BASE_URL={model.url}")
    lab.open("rents/analysis.ipynb")
    lab.command("notebook-tools:gallery")
    *_, card = map(lab.run, examples_of(ROOT / "docs" / "tutorial.md")[:4])
    lab.page.add_style_tag(content=".jp-cell-toolbar { display: none }")
    button(card, "Try it").click()
    box(card, "district").fill("Hills")
    button(card, "Run").click()
    card.get_by_role("region", name="Result").wait_for()
    lab.page.mouse.move(0, 0)
    lab.notebook.locator(".jp-Cell").last.screenshot(path=IMAGES / "card.png")

    model.replies += [chat_stream(calls=[("typical_rent", '{"district": "Hills"}')]), chat_stream("About 1,310 euros.")]
    button(card, "Ask a model").click()
    card.get_by_role("option", name="ollama:small").wait_for(state="attached")
    box(card, "Your question").fill("What would I pay for a flat in Hills?")
    button(card, "Ask").click()
    button(card, "Ask again").wait_for()
    card.screenshot(path=IMAGES / "chat.png")

    lab.run("typical_rent.publish();")
    gallery = lab.run("%tools")
    gallery.get_by_role("option", name="typical_rent").click()
    gallery.get_by_text("tokens").wait_for()
    lab.sidebar.get_by_role("option", name="typical_rent").wait_for()
    lab.page.set_viewport_size({"width": 1360, "height": 740})
    lab.set_theme("Dark")
    gallery.evaluate("output => output.scrollIntoView({block: 'end'})")
    lab.page.screenshot(path=IMAGES / "gallery.png", scale="css")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        serving() as stand_in,
        jupyter_server(Path(folder)) as server,
        open_lab(server, viewport={"width": 1280, "height": 900}, device_scale_factor=2) as opened,
    ):
        take(opened, stand_in)
