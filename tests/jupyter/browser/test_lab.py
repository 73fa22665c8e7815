"""The card, the gallery and the extension, in a real JupyterLab. The tests share one server, page and kernel."""

import re
import tomllib

import pytest
from playwright.sync_api import expect

from notebook_tools.store.drafts import read_drafts
from tests.jupyter.browser.lab import box, button, result

SECRET = "plum-tractor-velvet"


@pytest.fixture(scope="module")
def shop(lab):
    """A project with one open notebook, whose kernel has loaded the extension."""
    folder = lab.server.root / "shop"
    (folder / ".git").mkdir(parents=True)
    lab.open("shop/main.ipynb")
    lab.run("%load_ext notebook_tools")
    return folder


@pytest.fixture(autouse=True)
def in_the_shop(lab, shop):
    lab.open("shop/main.ipynb")


def test_write_hide_try_publish_and_find_in_the_sidebar(lab, shop):
    lab.add_cell("")
    lab.notebook.locator(".jp-Cell.jp-mod-active .cm-content").click()
    lab.page.keyboard.insert_text(
        '%%tool --action read\ndef price(item: str, count: int, rate: float) -> float:\n    """Price of an order."""\n'
        "    return count * rate"
    )
    lab.page.keyboard.press("Control+Enter")
    card = lab.notebook.get_by_role("region", name="Tool price")
    expect(card.locator(".nbt-offered b")).to_have_text(["item", "count", "rate"])
    assert card.bounding_box()["height"] < 140

    button(card, "Injected arguments").click()
    button(card, "Hide rate").click()
    card.get_by_label("Value of rate").fill("2.5")
    lab.page.keyboard.press("Enter")
    expect(card.locator(".nbt-offered b")).to_have_text(["item", "count"])
    expect(card.locator("pre")).to_have_text("%%tool --action read --inject rate=2.5")

    button(card, "What the model sees").click()
    card.get_by_label("Format").select_option("anthropic")
    expect(card.locator(".nbt-panel pre")).to_contain_text("input_schema")
    expect(card.locator(".nbt-panel pre")).not_to_contain_text("rate")

    button(card, "Try it").click()
    box(card, "item").fill("tea")
    card.get_by_label("count").fill("4")
    button(card, "Run").click()
    expect(result(card)).to_have_text("10.0")

    button(card, "Publish").click()
    expect(card).to_contain_text("Published price to tools.toml")
    expect(card.locator(".nbt-report-lines span:text-is('Compared') + span")).to_contain_text("the schema")
    [entry] = tomllib.loads((shop / "tools.toml").read_text())["tools"]
    assert (entry["name"], entry["notebook"]) == ("price", "main.ipynb")

    row = lab.find("shop", "price")
    expect(row).to_contain_text("Published")
    row.click()
    expect(lab.sidebar.get_by_role("rowheader")).to_have_text(["item", "count"])

    lab.run("price.removeNonLlmKwargs(['rate']);")
    expect(card.locator(".nbt-offered b")).to_have_text(["item", "count", "rate"])
    button(card, "Source and changes").click()
    expect(card.locator(".nbt-token-removed").first).to_contain_text("inject")
    expect(lab.sidebar).to_contain_text("Changed since publishing")


def test_a_parameter_with_no_json_form_is_hidden_from_the_card_and_used_on_its_own_thread(lab):
    lab.run("import sqlite3\ndb = sqlite3.connect(':memory:')")
    card = lab.run("%%tool\ndef ask(sql: str, db: sqlite3.Connection):\n    return db.execute(sql).fetchone()[0]")
    expect(card.locator(".nbt")).to_contain_text("Connection has no JSON form")
    button(card, "Hide it…").click()
    button(card, "Hide db").click()
    button(card, "Apply").click()
    button(card, "Try it").click()
    box(card, "sql").fill("select 6 -- a comment")
    for key in ("Shift+Enter", "*", "7", "Enter"):
        lab.page.keyboard.press(key)
    expect(result(card)).to_have_text("42")


def test_a_typed_secret_reaches_the_tool_and_nothing_that_is_saved(lab, shop):
    card = lab.run("%%tool\ndef vault(word: str):\n    print('using', word)\n    return [word, len(word)]")
    button(card, "Injected arguments").click()
    button(card, "Hide word").click()
    card.get_by_label("Source of word").select_option("Secret text")
    card.get_by_label("Value of word").fill(SECRET)
    button(card, "Apply").click()
    expect(card.locator("pre")).to_contain_text("--env word=VAULT_WORD")
    button(card, "Try it").click()
    button(card, "Run").click()
    expect(result(card)).to_have_text(f'["***",{len(SECRET)}]')
    expect(card.get_by_role("figure", name="Printed output")).to_contain_text("using ***")

    lab.printed(
        "import ipywidgets, json\nopen('state.json', 'w').write(json.dumps(ipywidgets.Widget.get_manager_state()))"
    )
    lab.on_notebook("panel => panel.context.save()")
    for file in ("main.ipynb", "state.json", ".notebook-tools/drafts.jsonl"):
        text = (shop / file).read_text()
        assert "vault" in text and SECRET not in text
    assert SECRET not in lab.page.content()


def test_a_tool_that_hangs_can_be_interrupted(lab, shop):
    card = lab.run("%%tool\ndef hang():\n    import time\n    open('hanging', 'w').close()\n    time.sleep(600)")
    button(card, "Try it").click()
    button(card, "Run").click()
    lab.wait_for_file(shop / "hanging")
    lab.command("notebook:interrupt-kernel")
    expect(card.get_by_role("alert")).to_have_text("Interrupted.")


def test_markup_stays_text(lab):
    markup = "<img src=x onerror=window.ran=1><script>window.ran=1</script>"
    card = lab.run(
        f'%%tool --inject b="{markup}"\ndef markup(b: str, a: str = "{markup}"):\n    "{markup}"\n    return a'
    )
    for panel in ("What the model sees", "Injected arguments", "Source", "Try it"):
        button(card, panel).click()
    button(card, "Run").click()
    expect(result(card)).to_have_text(markup)
    expect(lab.find("shop", "markup")).to_contain_text(markup)
    expect(lab.page.locator(":is(.nbt, .nbt-output) :is(img, script)")).to_have_count(0)
    assert lab.page.evaluate("window.ran") is None


def test_the_gallery_follows_the_kernel_and_works_by_keyboard(lab):
    gallery = lab.run("%tools")
    rows = gallery.get_by_role("listbox").get_by_role("option")
    gallery.get_by_label("Search tools").fill("bulk")
    expect(gallery).to_contain_text("Nothing matches")
    lab.run(
        "from notebook_tools import Agent, NativePy, ScriptedModel\nfor n in range(200):\n"
        "    spec = NativePy.Spec(action='send_external' if n == 150 else 'read')\n"
        "    NativePy.createFromPySrc(f'def bulk_{n:03}(): return {n}', f'bulk_{n:03}', spec=spec)"
    )
    expect(gallery.locator(".nbt-count")).to_contain_text("200 of")
    assert rows.count() < 60

    cells = len(lab.sources())
    gallery.get_by_label("Search tools").focus()
    for key in ("ArrowDown", "End", "ArrowUp", "a", "Enter"):
        lab.page.keyboard.press(key)
    expect(gallery.get_by_role("region", name="Tool bulk_198")).to_be_visible()
    expect(rows.filter(has_text="bulk_198")).to_be_in_viewport()
    assert len(lab.sources()) == cells  # "a" did not reach the notebook, where it inserts a cell

    gallery.get_by_label("Action family", exact=True).select_option("send_external")
    expect(rows).to_have_text([re.compile("bulk_150")])
    gallery.get_by_label("Status").select_option("Stock")
    expect(rows).to_have_count(0)

    lab.run(
        "model = ScriptedModel([[('bulk_007', {})], 'Seven.'])\n"
        "clerk = Agent(name='clerk', model=model, tools=['bulk_007'])\nclerk.run_sync('Which number?');"
    )
    button(gallery, "Agents").click()
    agent = gallery.get_by_role("region", name="Agent clerk")
    agent.get_by_text("Which number?").click()
    expect(agent).to_contain_text("Seven.")
    button(agent, "bulk_007").click()
    expect(gallery.get_by_role("region", name="Tool bulk_007")).to_be_visible()


def test_the_sidebar_inserts_cells_that_work_and_discards_drafts(lab, shop):
    source = "%%tool --inject times=3 --action read\ndef repeat(text: str, times: int) -> str:\n    return text * times"
    lab.run(source).locator(".nbt").wait_for()
    lab.find("shop", "repeat").click()
    button(lab.sidebar, "Use in a cell").click()
    active = lab.notebook.locator(".jp-Cell.jp-mod-active")
    expect(active).to_contain_text("text=FILL_IN,  # string")
    lab.page.keyboard.insert_text("'aa'")  # over the blank, which is selected
    assert lab.printed(lab.sources()[-1]) == "'aaaaaa'"

    button(lab.sidebar, "Discard draft").click()
    button(lab.sidebar, "Discard").click()
    expect(lab.sidebar).to_contain_text("Nothing matches")
    assert [details for details in read_drafts(shop) if details.name == "repeat" and not details.is_discarded] == []


def test_the_palette_makes_tool_cells_in_the_project_of_the_active_notebook(lab):
    (lab.server.root / "farm" / ".git").mkdir(parents=True)
    lab.open("farm/new.ipynb")
    lab.command("notebook-tools:gallery")
    expect(lab.sidebar).to_contain_text("This project has no tools yet")

    lab.choose_in_palette("New Tool Cell")
    expect(lab.notebook.locator(".jp-Cell .cm-content")).to_contain_text(["%load_ext notebook_tools", "%%tool"])
    lab.command("notebook:run-cell")
    expect(lab.notebook.get_by_role("region", name="Tool greet")).to_be_visible()

    lab.add_cell("def double(n: int):\n    return 2 * n")
    lab.choose_in_palette("Turn Cell into a Tool")
    assert lab.sources()[2:] == ["%%tool\ndef double(n: int):\n    return 2 * n"]
    lab.command("notebook:run-cell")
    expect(lab.sidebar.get_by_role("listbox").get_by_role("option").first).to_contain_text("double")

    card = lab.notebook.get_by_role("region", name="Tool double")
    card.wait_for()
    lab.restart()
    lab.command("notebook:run-cell")  # only the `%%tool` cell
    expect(button(card, "Publish")).to_be_visible()


def test_a_card_is_live_again_when_its_notebook_is_reopened(lab):
    lab.run("%%tool\ndef patient():\n    return 'still here'").locator(".nbt").wait_for()
    lab.on_notebook("async panel => { await panel.context.save(); panel.dispose(); }")
    lab.open("shop/main.ipynb")
    card = lab.notebook.get_by_role("region", name="Tool patient")
    button(card, "Try it").click()
    button(card, "Run").click()
    expect(result(card)).to_have_text("still here")


def test_with_no_kernel_the_sidebar_and_saved_cards_still_show(lab):
    lab.run("%%tool\ndef lasting(n: int):\n    'Outlives its kernel.'").locator(".nbt").wait_for()
    lab.run("'a later cell'")
    lab.close_all()
    lab.command("filebrowser:go-to-path", path="shop")
    lab.find("shop", "lasting").click()
    button(lab.sidebar, "Source").click()
    expect(lab.sidebar.locator("pre")).to_contain_text("def lasting(n: int):")
    assert lab.page.evaluate("[...jupyterapp.serviceManager.sessions.running()].length") == 0

    button(lab.sidebar, "Go to notebook").click()
    cell = lab.page.locator(".jp-Cell.jp-mod-active")
    expect(cell.locator(".cm-content")).to_contain_text("def lasting")
    expect(cell.locator(".nbt-live-form")).to_contain_text("model not found")
    expect(cell.locator(".nbt-live-form")).to_be_hidden()
    expect(cell.locator(".nbt-static-form").get_by_text("Outlives its kernel.")).to_be_visible()
    expect(cell.get_by_text("A snapshot from when this cell ran")).to_be_visible()


def test_a_guards_question_is_asked_in_the_card(lab, shop):
    (shop / "records").mkdir()
    card = lab.run("from notebook_tools.builtin import BashTool\nBashTool()")
    button(card, "Try it").click()
    box(card, "command").fill("rm -rf records")
    button(card, "Run").click()
    expect(result(card)).to_contain_text("DENIED")
    assert (shop / "records").exists()
    button(card, "Approve and run").click()
    expect(result(card)).to_contain_text('"exit_code":0')
    assert not (shop / "records").exists()


def test_the_card_acts_as_someone_and_shows_progress_and_a_traceback(lab, shop):
    body = "ctx.progress(1, 4, 'loading')\n    while not os.path.exists('go'): time.sleep(0.01)\n    return {}[user]"
    card = lab.run(
        f"%%tool --caller user\nimport os, time\nfrom notebook_tools import Ctx\ndef own(user, ctx: Ctx):\n    {body}"
    )
    button(card, "Try it").click()
    card.get_by_label("Act as (sub)").fill("ada")
    button(card, "Run").click()
    expect(card).to_contain_text("1 of 4: loading")
    (shop / "go").touch()
    expect(card.get_by_role("figure", name="Traceback")).to_contain_text("return {}[user]\nKeyError: 'ada'")
