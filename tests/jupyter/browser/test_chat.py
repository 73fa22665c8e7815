"""Asking a model from a card, the gallery and an agent, against a stand-in for its server."""

import json
import subprocess
import sys
import threading

import pytest
from playwright.sync_api import expect

from tests.agents.provider import chat_stream, serving
from tests.jupyter.browser.lab import box, button, result

MARKUP = "<img src=x onerror=window.ran=1>"
RENT = """%%tool --inject key="plum-orchard-7Xq2" --action read
def rent(rooms: int, key: str):
    print("noise")
    return pd.DataFrame({"rooms": [rooms], "rent": [RATE * 10 // rooms]})"""


@pytest.fixture(scope="module")
def model(lab):
    with serving() as server:
        server.folder = lab.server.root / "talk"
        (server.folder / ".git").mkdir(parents=True)
        lab.open("talk/talk.ipynb")
        forget = "[os.environ.pop(name) for name in list(os.environ) if name.endswith(('_API_KEY', '_BASE_URL'))]"
        lab.run(f"%load_ext notebook_tools\nimport os, time, pandas as pd\nfrom notebook_tools import *\n{forget};")
        (server.folder / ".env").write_text(f"OLLAMA_BASE_URL={server.url}")
        yield server


def ask(scope, text):
    box(scope, "Your question").fill(text)
    button(scope, "Ask").click()


def chat_on(lab, source):
    card = lab.run(source)
    button(card, "Ask a model").click()
    return card


def test_ask_see_edit_ask_again_and_keep(lab, model):
    model.models, goes_on = [], threading.Event()
    card = chat_on(lab, RENT.replace("RATE", "100"))
    expect(card).to_contain_text("Free, on this computer")
    model.models = ["small"]
    button(card, "Look again").click()
    expect(card.get_by_label("Model", exact=True)).to_have_value("ollama:small")
    assert model.requests == []

    call = [("rent", '{"rooms": 2}')]
    model.replies += [chat_stream(calls=call), chat_stream("It is ", lambda: goes_on.wait(60), f"500 {MARKUP}")]
    ask(card, "A private question")
    expect(card).to_contain_text("It is")
    goes_on.set()
    expect(card).to_contain_text(f"It is 500 {MARKUP}")
    expect(card.locator(".nbt-frame td")).to_have_text(["2", "500"])
    expect(card).to_contain_text("20 tokens")

    lab.on_notebook(
        "({content}, text) => content.activeCell.model.sharedModel.setSource(text)", RENT.replace("RATE", "120")
    )
    lab.command("notebook:run-cell")
    model.replies += [chat_stream(calls=call), chat_stream("It is 600.")]
    button(card, "Ask again").click()
    expect(card.locator(".nbt-frame td")).to_have_text(["2", "500", "2", "600"])

    button(card, "Keep as a test").click()
    expect(card).to_contain_text("Publish rent")
    button(card, "Keep").click()
    expect(card).to_contain_text("Kept in evals/rent.kept.jsonl")
    lab.on_notebook("panel => panel.context.save()")
    saved = json.dumps([cell.get("outputs") for cell in json.loads((model.folder / "talk.ipynb").read_text())["cells"]])
    assert not any(text in saved for text in ("private", "noise")) and "plum" not in json.dumps(model.requests)
    assert lab.page.evaluate("window.ran") is None
    button(card, "Save in the notebook").click()
    expect(lab.notebook.locator(".jp-RawCell")).to_contain_text("You: A private question")


def test_a_call_from_the_form_is_kept_and_run_from_the_command_line(lab, model):
    card = lab.run("%%tool --action read\ndef twice(n: int):\n    return 2 * n\ntwice")
    lab.run("twice.publish(verify=False);")
    button(card, "Try it").click()
    box(card, "n").fill("21")
    button(card, "Run").click()
    expect(result(card)).to_have_text("42")
    button(card, "Keep as a test").click()
    button(card, "Keep").click()
    expect(card).to_contain_text("Kept in")
    command = [sys.executable, "-m", "notebook_tools", "test", "-k", "twice"]
    assert "1 of 1 passed" in subprocess.check_output(command, cwd=model.folder, text=True)


def test_stop_approval_and_failures(lab, model):
    lab.run("done = []\n@tool(action='read')\ndef hang():\n    open('hanging', 'w'); time.sleep(600)")
    lab.run("@tool(action='write_or_delete')\ndef wipe(n: int):\n    done.append(1 / n)")
    chat, released = lab.run("clerk = Agent('clerk', 'ollama:small', [hang, wipe])\nclerk.chat()"), threading.Event()

    def question(number):
        return chat.get_by_role("region", name=f"Question {number}")

    model.replies += [chat_stream("Hm", lambda: released.wait(60)), chat_stream(calls=[("hang", "{}")])]
    ask(chat, "One")
    expect(question(1)).to_contain_text("Hm")
    assert lab.printed("'cells run meanwhile'")
    button(chat, "Stop").click()
    expect(question(1)).to_contain_text("The run was interrupted")
    released.set()
    ask(chat, "Two")
    lab.wait_for_file(model.folder / "hanging")
    button(chat, "Stop").click()
    expect(question(2)).to_contain_text("The run was interrupted")

    model.replies += [*(chat_stream(calls=[("wipe", f'{{"n": {n}}}')]) for n in (1, 0, 2)), chat_stream("Wiped.")]
    ask(chat, "Three")
    for n, choice in ((1, "Refuse"), (0, "Allow once"), (2, "Allow once")):
        expect(chat.get_by_role("region", name="Approval")).to_contain_text(f"n: {n}")
        button(chat, choice).click()
    expect(question(3)).to_contain_text("Wiped.")
    expect(question(3)).to_contain_text("done.append(1 / n)")
    assert lab.printed("done") == "[0.5]"

    model.replies += [{"error": {"status": 401, "message": "No."}}, chat_stream("Back.")]
    ask(chat, "Four")
    expect(question(4)).to_contain_text("its key was refused")
    button(question(4), "Ask again").click()
    expect(question(4)).to_contain_text("Back.")
    assert "Wiped." in json.dumps(model.requests[-1])


def test_the_gallery_has_a_chat_for_any_tools_or_agent(lab, model):
    gallery = lab.run("helper = Agent('helper', ScriptedModel(['Scripted.']))\n%tools")
    button(gallery, "Chat").click()
    for key in ("stock:echo", "stock:read_file"):
        gallery.get_by_label("Add a tool").select_option(key)
    expect(gallery.get_by_label("Model", exact=True)).to_have_value("ollama:small")
    model.replies.append(chat_stream("Two tools."))
    ask(gallery, "Hello")
    expect(gallery).to_contain_text("Two tools.")
    assert [each["function"]["name"] for each in model.requests[-1]["tools"]] == ["echo", "read_file"]
    gallery.get_by_label("Talk to").select_option("helper")
    ask(gallery, "Hello")
    expect(gallery).to_contain_text("Scripted.")
