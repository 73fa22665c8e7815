"""Take the pictures in docs/images: `python -m tests.jupyter.browser.pictures`."""

import tempfile
from pathlib import Path

from tests.jupyter.browser.lab import jupyter_server, open_lab

IMAGES = Path(__file__).parents[3] / "docs" / "images"
SETUP = '''%load_ext notebook_tools
import pandas as pd
from typing import Annotated
from notebook_tools import tool

sales = pd.DataFrame({"region": ["north", "south"] * 600, "amount": range(1200)})

def with_tax(amount):
    return round(amount * 1.2, 2)

@tool(action="send_external")
def notify_team(message: Annotated[str, "What to say"], urgent: bool = False):
    """Post a message to the sales channel."""

@tool(action="read")
def exchange_rate(currency: Annotated[str, "ISO code, such as USD"]) -> float:
    """The rate of a currency against the euro."""
    return {"USD": 1.1}[currency]

exchange_rate.publish();'''
TOOL = '''%%tool --inject sales --action read
def revenue(region: Annotated[str, "Sales region"], sales: pd.DataFrame) -> float:
    """Total revenue of a region, tax included."""
    return with_tax(sales.loc[sales.region == region, "amount"].sum())'''


def take(lab):
    (lab.server.root / "sales" / ".git").mkdir(parents=True)
    lab.open("sales/analysis.ipynb")
    lab.command("notebook-tools:gallery")
    lab.run(SETUP)
    card = lab.run(TOOL)
    cell = lab.notebook.locator(".jp-Cell").last
    card.get_by_role("button", name="Try it").click()
    card.get_by_label("region").fill("north")
    card.get_by_role("button", name="Run").click()
    card.get_by_role("region", name="Result").wait_for()
    lab.page.add_style_tag(content=".jp-cell-toolbar { display: none }")
    lab.page.mouse.move(0, 0)
    cell.screenshot(path=IMAGES / "card.png")

    gallery = lab.run("%tools")
    gallery.get_by_role("option", name="revenue").click()
    gallery.get_by_text("tokens").wait_for()
    lab.sidebar.get_by_role("option", name="revenue").wait_for()
    lab.page.set_viewport_size({"width": 1360, "height": 740})
    lab.set_theme("Dark")
    gallery.evaluate("output => output.scrollIntoView({block: 'end'})")
    lab.page.screenshot(path=IMAGES / "gallery.png", scale="css")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        jupyter_server(Path(folder)) as server,
        open_lab(server, viewport={"width": 1280, "height": 900}, device_scale_factor=2) as opened,
    ):
        take(opened)
