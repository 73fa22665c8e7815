"""The card's form and its edits, in Chromium and in Firefox."""

import re

import pytest
from playwright.sync_api import expect

from tests.jupyter.browser.conftest import opened
from tests.jupyter.browser.lab import box, button, result


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.long)])
def lab(request):
    with opened(request, request.param) as lab:
        (lab.server.root / request.param / ".git").mkdir(parents=True)
        lab.open(f"{request.param}/form.ipynb")
        lab.run("%load_ext notebook_tools")
        yield lab


def form_of(lab, source):
    card = lab.run(source)
    button(card, "Try it").click()
    return card


def run_with(card, **typed):
    for name, text in typed.items():
        box(card, name).fill(text)
    button(card, "Run").click()


ORDER = """%%tool --example '{"id": 7, "size": "large", "day": "2030-01-02", "lines": [{"sku": "a"}]}'
import datetime
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Line(BaseModel):
    sku: str
    count: Annotated[int, Field(ge=1, le=9)] = 1
    instead: "Line | None" = None

def order(id: int, size: Literal["small", "large"], day: datetime.date, lines: list[Line], gift: bool = True,
          extra=None):
    return f"{id} {size} {day:%d.%m.%Y} {[(x.sku, x.count, x.instead and x.instead.sku) for x in lines]} {gift} {extra}"
"""


def test_the_form_builds_every_kind_of_value_and_puts_errors_beside_their_fields(lab):
    card = lab.run(ORDER)
    button(card, "Try it").click()
    button(card, "Run").click()
    expect(box(card, "day")).to_have_attribute("aria-invalid", "true")

    button(card, "Fill with example").click()
    box(card, "count").fill("12")
    button(card, "Run").click()
    expect(box(card, "count")).to_have_attribute("aria-invalid", "true")
    expect(card.locator(".nbt-field-error")).to_have_text([re.compile("9")])

    box(card, "count").fill("3")
    button(card, "+ Fill in instead").click()
    box(card, "sku").nth(1).fill("b")
    button(card, "Add item to lines").click()
    box(card, "sku").nth(2).fill('"c"')
    box(card, "id").fill("9007199254740993")
    card.get_by_label("gift").uncheck()
    box(card, "extra").fill('{"k": [1]}')
    lab.page.keyboard.press("Enter")
    expected = """9007199254740993 large 02.01.2030 [('a', 3, 'b'), ('"c"', 1, None)] False {'k': [1]}"""
    expect(result(card)).to_have_text(expected)


BOOKING = """%%tool
import datetime, decimal
def book(day: datetime.date | None = None, n: float = 1, price: decimal.Decimal = 0, limit: int | None = 9):
    return f"{day} {n} {price} {limit}"
"""


def test_what_cannot_be_read_is_marked_and_the_rest_arrives_as_typed(lab):
    card = form_of(lab, BOOKING)
    for name, text in [("day", "02/30/2027"), ("day", "2027-02-30"), ("n", "10-20"), ("n", "12,5"), ("price", "12,5")]:
        run_with(card, **{name: text})
        expect(box(card, name)).to_have_attribute("aria-invalid", "true")
        expect(card.get_by_text("OK", exact=True)).to_have_count(0)
        box(card, name).fill("")
    button(card, "Send None for limit").click()
    run_with(card, n="+.5", price="0.1234567890123456789010")
    expect(result(card)).to_have_text("None 0.5 0.1234567890123456789010 None")


def test_a_cleared_box_sends_nothing_and_errors_do_not_move_to_other_items(lab):
    card = form_of(lab, "%%tool\ndef pack(label: str, sizes: list[int]):\n    return [label, sizes]")
    box(card, "label").fill("x")
    run_with(card, label="")
    expect(card.locator(".nbt-field-error")).to_have_text([re.compile("required")])

    button(card, "Send empty for label").click()
    for _ in range(2):
        button(card, "Add item to sizes").click()
    run_with(card, **{"sizes[0]": "1.5", "sizes[1]": "2"})
    expect(box(card, "sizes[0]")).to_have_attribute("aria-invalid", "true")
    button(card, "Remove sizes[0]").click()
    expect(card.locator(".nbt-field-error")).to_have_count(0)
    run_with(card)
    expect(result(card)).to_have_text('["",[2]]')


def hide(card, name, source, text):
    card.get_by_role("button", name=re.compile(f"^(Hide|Edit) {name}$")).click()
    card.get_by_label(f"Source of {name}").select_option(source)
    card.get_by_label(f"Value of {name}").fill(text)
    button(card, "Apply").click()


def test_hidden_text_gets_its_parameters_type_and_an_old_result_goes(lab):
    imports = "import datetime, pydantic"
    function = (
        "def since(day: datetime.date, key: pydantic.SecretStr):\n    return day.year + len(key.get_secret_value())"
    )
    card = lab.run(f"%%tool\n{imports}\n{function}")
    button(card, "Injected arguments").click()
    hide(card, "key", "Secret text", "plum-tractor")
    hide(card, "day", "Text", "soon")
    expect(card.get_by_role("alert")).to_contain_text("day takes date")
    card.get_by_label("Value of day").fill("2000-01-02")
    button(card, "Apply").click()
    button(card, "Try it").click()
    run_with(card)
    expect(result(card)).to_have_text("2012")

    button(card, "Injected arguments").click()
    hide(card, "key", "Secret text", "fig-lantern")
    button(card, "Try it").click()
    expect(card).to_contain_text("has changed. Run it again.")
    expect(result(card)).to_have_count(0)


def test_a_tool_that_logs_leaves_the_notebooks_logging_working(lab):
    card = form_of(lab, "%%tool\nimport logging\ndef noisy():\n    logging.warning('from the tool')")
    run_with(card)
    expect(card.get_by_role("figure", name="Printed output")).to_contain_text("from the tool")
    assert "from a cell" in lab.printed("logging.warning('from a cell')")
