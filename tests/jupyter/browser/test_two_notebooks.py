"""Drafts, published tools and cards across two notebooks, renames and restarts."""

import re
import subprocess
import sys
import tomllib

import pytest
from playwright.sync_api import expect

from tests.jupyter.browser.lab import button, result

pytestmark = pytest.mark.long

A, B = "pair/a.ipynb", "pair/b.ipynb"
START = "%load_ext notebook_tools\nfrom notebook_tools import *\nfrom notebook_tools import Gallery"


@pytest.fixture(scope="module", autouse=True)
def pair(lab):
    (lab.server.root / "pair" / ".git").mkdir(parents=True)
    for notebook in (A, B):
        lab.open(notebook)
        lab.run(START)
    return lab.server.root / "pair"


def define(lab, notebook, name, value, options=""):
    lab.open(notebook)
    output = lab.run(f"%%tool {options}\ndef {name}({'table' * ('table' in options)}):\n    return {value}")
    output.locator(".nbt").wait_for()
    return output


def published(folder):
    return {entry["name"]: entry for entry in tomllib.loads((folder / "tools.toml").read_text()).get("tools", ())}


def last_cell(lab, holding):
    expect(lab.notebook.locator(".jp-Cell.jp-mod-active")).to_contain_text(holding)
    return lab.sources()[-1]


def test_a_fix_from_another_notebook_is_what_is_published(lab, pair):
    lab.open(A)
    lab.run("RATE = 2")
    card = define(lab, A, "fee", "RATE * 10")
    lab.run("fee.publish(verify=False);")

    lab.open(B)
    lab.find("pair", "fee").click()
    cells = len(lab.sources())
    button(lab.sidebar, "Edit in a cell").dblclick()
    expect(lab.sidebar).to_contain_text("also sets RATE in the notebook")
    assert len(lab.sources()) == cells + 1
    lab.restart()
    lab.run(last_cell(lab, "%%tool fee").replace("* 10", "* 11"))
    lab.run(START)
    lab.run("fee.publish(verify=False);")
    assert published(pair)["fee"]["notebook"] == "b.ipynb"

    lab.open(A)
    assert (
        lab.printed("[r['status'] for r in Gallery().rows if r['name'] == 'fee'], Gallery()['fee']()")
        == "(['published'], 22)"
    )
    expect(card).to_contain_text("Version 2 from b.ipynb is what is published")
    expect(lab.find("pair", "fee")).to_have_text([re.compile("Published")])
    lab.page.keyboard.press("Enter")
    button(lab.sidebar, "Use in a cell").click()
    assert lab.printed(last_cell(lab, "Registry.open()")) == "22"

    button(lab.sidebar, "Unpublish").click()
    button(lab.sidebar, "Remove").click()
    expect(card.locator(".nbt-status").first).to_have_text("Draft")
    assert "fee" not in published(pair)


def test_another_notebooks_draft_is_used_only_if_it_works_and_changes_nothing(lab):
    lab.open(A)
    lab.run("BIG = list(range(9999))")
    define(lab, A, "size", "len(table)", "--inject table=BIG")
    define(lab, A, "seven", "7")
    lab.open(B)
    lab.run("seven = 'mine'")
    lab.find("pair", "size").click()
    expect(lab.sidebar).to_contain_text("A draft in a.ipynb. Publish it there")
    expect(lab.sidebar.get_by_role("button", name="in a cell")).to_have_count(0)

    lab.find("pair", "seven").click()
    button(lab.sidebar, "Use in a cell").click()
    assert lab.printed(last_cell(lab, "Gallery()") + ", seven") == "(7, 'mine')"
    expect(lab.find("pair", "seven")).to_have_text([re.compile("a.ipynb")])


def test_a_discarded_draft_stays_gone_and_takes_no_other_with_it(lab):
    define(lab, B, "twin", "'b'")
    define(lab, A, "twin", "'a'")
    gallery = lab.run("%tools")
    gallery.get_by_label("Search tools").fill("twin")
    rows = gallery.get_by_role("listbox").get_by_role("option")
    expect(rows).to_have_count(2)
    lab.find("pair", "twin").filter(has_text="a.ipynb").click()
    button(lab.sidebar, "Discard draft").click()
    button(lab.sidebar, "Discard").click()
    expect(rows).to_have_text([re.compile("b.ipynb")])
    lab.run("twin.timeout = 5")
    expect(lab.find("pair", "twin")).to_have_text([re.compile("b.ipynb")])


def test_go_to_notebook_follows_a_rename_and_finds_the_defining_cell(lab, pair):
    lab.open("pair/Untitled.ipynb")
    lab.run(START)
    lab.run("@tool('look-up')\ndef search():\n    return 1\nsearch.publish(verify=False);")
    lab.run("@tool\ndef sketch():\n    return 2")
    lab.run("names = ['look-up', 'sketch']")
    lab.on_notebook("async panel => { await panel.context.save(); await panel.context.rename('named.ipynb'); }")
    expect(lab.find("pair", "sketch")).to_contain_text("named.ipynb")
    lab.on_notebook("async panel => { await panel.sessionContext.shutdown(); panel.dispose(); }")

    lab.open("pair/Untitled.ipynb", kernel=False)
    lab.add_cell("def search():\n    return 'a stranger'")
    for name, code in (("look-up", "@tool('look-up')"), ("sketch", "def sketch")):
        lab.find("pair", name).click()
        button(lab.sidebar, "Go to notebook").click()
        lab.page.wait_for_function("jupyterapp.shell.currentWidget.context.path == 'pair/named.ipynb'")
        expect(lab.notebook.locator(".jp-Cell.jp-mod-active .cm-content")).to_contain_text(code)

    lab.on_notebook("async panel => { await panel.sessionContext.ready; await panel.sessionContext.shutdown(); }")
    subprocess.run([sys.executable, "-m", "notebook_tools", "publish", "--all", "named.ipynb"], cwd=pair, check=True)
    expect(lab.find("pair", "sketch")).to_have_text([re.compile("Published")])


def test_the_sidebar_takes_the_keyboard_and_survives_a_failed_poll(lab):
    lab.open(A)
    lab.run("for n in range(60): NativePy.createFromPySrc(f'def index{n or str()}(): ...', f'index{n or str()}')")
    expect(lab.find("pair", "index").first).to_be_visible()
    listing = lab.sidebar.get_by_role("listbox")
    lab.page.keyboard.press("Escape")
    expect(lab.sidebar.get_by_label("Search tools")).to_have_value("")
    listing.evaluate("list => list.scrollTop = 2000")

    lab.notebook.locator(".jp-InputPrompt").last.click()
    cells = lab.sources()
    lab.choose_in_palette("Show Tool Gallery")
    expect(lab.sidebar.get_by_label("Search tools")).to_be_focused()
    lab.page.keyboard.type("index")
    expect(listing.get_by_text("index", exact=True)).to_be_in_viewport()
    lab.page.keyboard.press("Enter")
    card = lab.sidebar.get_by_role("region", name="Tool index", exact=True)
    expect(card).to_be_visible()
    assert lab.sources() == cells

    lab.page.route("**/notebook-tools/gallery*", lambda route: route.abort())
    expect(lab.sidebar.get_by_role("alert")).to_contain_text("may be out of date")
    expect(card).to_be_visible()
    lab.page.unroute("**/notebook-tools/gallery*")
    lab.run("pass")
    expect(lab.sidebar.get_by_role("alert")).to_have_count(0)

    button(lab.sidebar, "Go to the agents").click()
    expect(lab.sidebar).to_contain_text("no agents yet")
    button(lab.sidebar, "Go to the start of the gallery").click()
    expect(listing).to_be_visible()


def test_a_status_follows_constants_and_a_broken_registry(lab, pair):
    lab.open(A)
    lab.run("import types\nLIMITS, shop = {'most': 1}, types.SimpleNamespace(tax=1)")
    status = define(lab, A, "most", "LIMITS['most'] + shop.tax").locator(".nbt-status").first
    for change in ("LIMITS['most'] = 2", "shop.tax = 3"):
        lab.run("most.publish(verify=False);")
        expect(status).to_have_text("Published")
        lab.run(change)
        expect(status).to_have_text("Changed since publishing")
    whole = (pair / "tools.toml").read_text()
    (pair / "tools.toml").write_text(whole + "[[broken")
    lab.run("pass")
    expect(status).to_have_text("Status unknown")
    (pair / "tools.toml").write_text(whole)


def test_the_agents_tab_shows_what_each_agent_can_reach_now(lab, pair):
    with (pair / "tools.toml").open("a") as file:
        file.write('\n[[agents]]\nid = "clerk"\n[agents.defaults]\naccess = ["echo", "gone"]\n')
    lab.open(A)
    make = "Agent(model=ScriptedModel(['.']), tools=['echo', 'read_file'], tool_filter=ToolFilter())"
    lab.run(f"one, two = {make}, {make}\none.run_sync('Asked of one', live=False);")
    gallery = lab.run("%tools")
    button(gallery, "Agents").click()
    one, two, clerk = (gallery.get_by_role("region", name=f"Agent {name}") for name in ("one", "two", "clerk"))
    expect(one).to_contain_text("Asked of one")
    expect(two).to_contain_text("none yet")
    lab.run("two.tool_filter.denied_tools = ['read_file']")
    expect(two.locator(".nbt-reach")).to_have_text("echo")
    expect(clerk.locator(".nbt-reach")).to_have_text("echo")
    expect(clerk.locator(".nbt-missing")).to_have_text("gone")


def test_edits_are_written_into_the_cell_and_a_stopped_card_says_so(lab, pair):
    lab.open(B)
    body = "def wait(seconds: int, note: str = 'n'):\n    open('waiting', 'w'); __import__('time').sleep(seconds)"
    card = lab.run(f"%%tool --inject note='x'\n{body}")
    button(card, "Injected arguments").click()
    button(card, "Reveal note").click()
    button(card, "Hide seconds").click()
    card.get_by_label("Value of seconds").fill("600")
    button(card, "Apply").click()
    button(card, "Try it").click()
    expect(card.get_by_role("figure", name="Code that makes the edit last")).to_contain_text(
        "%%tool --inject seconds=600"
    )
    button(card, "Write it into the cell").click()
    expect(card).to_contain_text("The notebook has these edits now")
    assert lab.sources()[-1] == f"%%tool --inject seconds=600\n{body}"

    button(card, "Run").click()
    lab.wait_for_file(pair / "waiting")
    lab.restart()
    expect(card.get_by_role("status").first).to_contain_text("The kernel that made this has stopped")
    expect(button(card, "Run")).to_be_visible()
    lab.command("notebook:run-cell")
    expect(card.locator(".nbt-hidden b")).to_have_text(["seconds"])
    expect(card).not_to_contain_text("restart")
    expect(result(card)).to_have_count(0)

    lab.on_notebook("panel => panel.sessionContext.shutdown()")
    expect(card).to_contain_text("The kernel that made this has stopped")


def test_a_narrow_card_holds_long_text(lab):
    lab.open(A)
    long = "very_long_" * 6
    lab.run(f"%%tool\ndef {long}({long}{long}: list[int] | None = None, b: str = '{long * 3}'):\n    '{long * 3}'")
    lab.find("pair", long).click()
    card = lab.sidebar.get_by_role("region", name=f"Tool {long}")
    for panel in ("What the model sees", "Injected"):
        button(card, panel).click()
        assert lab.sidebar.locator(".nbt-detail").evaluate("box => box.scrollWidth - box.clientWidth") == 0


RUNS = """from matplotlib.figure import Figure
@tool(action='read')
def chart():
    return Figure()
@tool(action='read')
def stop():
    raise KeyboardInterrupt
for n in range(7):
    Agent('a', ScriptedModel([[('chart', {})] if n == 0 else 'Done.', 'Drawn.']), [chart]).run_sync('go')
Agent('a', ScriptedModel([[('stop', {}), ('chart', {})]]), [stop, chart]).run_sync('go')"""


def test_timelines_keep_their_runs_pictures_and_layout_in_an_untrusted_notebook(lab, pair):
    lab.open(A)
    expect(lab.run(RUNS).locator(".nbt-report")).to_have_count(8)
    lab.on_notebook("panel => panel.context.save()")
    (pair / "copy.ipynb").write_text((pair / "a.ipynb").read_text().replace("Drawn.", "Drawn!"))
    lab.open("pair/copy.ipynb", kernel=False)
    reports = lab.notebook.locator(".nbt-report")
    expect(reports.first.get_by_role("img")).to_be_visible()
    expect(reports.locator("style")).to_have_count(0)
    expect(reports.last.get_by_role("row").first).to_have_css("display", "grid")
    expect(reports.last).to_contain_text(re.compile(r"stop\(\)was running when.*chart\(\)never started"))
