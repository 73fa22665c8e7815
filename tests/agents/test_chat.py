"""A chat from Python and in a terminal, and the tests that are kept from it."""

import json
import subprocess
import sys
import time

import pytest

from notebook_tools import Agent, InjectedArg, NativePy
from notebook_tools.agents import providers
from notebook_tools.agents.available import available_models, free_choice
from notebook_tools.cli import main
from tests.agents.provider import chat, chat_stream

CALL = [("stock", '{"item": "nails"}')]
KEY = "plum-orchard-71"


@pytest.fixture
def stock():
    spec = NativePy.Spec(action="read", nonLlmKwargs=[InjectedArg("key", KEY, secret=True)])
    return NativePy.createFromPySrc("def stock(item: str, key: str): return 4173", "stock", spec=spec)


def hang_up():
    raise ConnectionError


def test_a_conversation_survives_a_provider_that_refuses_breaks_off_or_hangs(provider, stock, monkeypatch):
    monkeypatch.setattr(providers, "SILENCE", 1)
    talk, cut = Agent("a", "ollama:m", [stock]).chat(), chat_stream("Half", hang_up)
    provider.replies += [chat_stream("Hello."), {"error": {"status": 401, "message": "No."}}, cut]
    provider.replies += [chat_stream("Th", lambda: time.sleep(2)), chat_stream("Here.")]
    runs = [talk.ask("Hi"), talk.ask("Nails?"), talk.ask_again(), talk.ask_again(), talk.ask("Still there?")]
    for run, problem in zip(runs[1:4], ("key was refused", "broke off", "silent for 1 s"), strict=True):
        assert problem in run.trace[-1]["problem"]
    assert [message["content"] for message in provider.requests[-1]["messages"]] == ["Hi", "Hello.", "Still there?"]


def test_a_provider_that_is_down_is_named(provider):
    provider.shutdown()
    provider.server_close()
    assert f"{provider.url} cannot be reached" in Agent("a", "ollama:m").chat().ask("Hi").trace[-1]["problem"]


def test_the_models_on_offer_are_those_that_are_set_up(provider, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    groups = available_models(tmp_path)
    assert (groups["Ollama"], free_choice(groups)) == (["ollama:small", "ollama:large"], "ollama:small")
    assert "anthropic" in groups and "openai" not in groups and provider.requests == []
    provider.models = []
    assert free_choice(available_models(tmp_path)) == ""


def test_the_command_streams_keeps_a_case_and_the_test_command_runs_it(provider, stock, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STOCK_KEY", KEY)
    stock.publish(verify=False)
    provider.replies += [chat_stream("Hello."), chat_stream(calls=CALL), chat_stream("We have ", "4173\x1b[2J.")]
    typed = f"Hi, I am {KEY}\n/kep\nNails?\n/keep\n"
    done = subprocess.run([sys.executable, "-m", "notebook_tools", "chat"], input=typed, capture_output=True, text=True)
    assert done.stdout.startswith("Hello.\nWe have 4173") and "\x1b" not in done.stdout
    assert "< stock: 4173" in done.stderr and "no command /kep" in done.stderr
    kept = json.loads((tmp_path / "evals/stock.kept.jsonl").read_text())
    assert kept == {
        "tools": ["stock"],
        "model": "ollama:small",
        "earlier": ["Hi, I am ***"],
        "prompt": "Nails?",
        "expected": [{"tool": "stock", "arguments": {"item": "nails"}}],
        "answer": "4173",
    }
    for answer, status in (("4,173 of them.", 0), ("Plenty.", 1)):
        provider.replies += [chat("Hello."), chat(calls=CALL), chat(answer)]
        assert main(["test", "--model", "ollama:large"]) == status
    assert 'the answer lacks "4173"' in capsys.readouterr().out and provider.requests[-1]["model"] == "large"
    assert KEY not in json.dumps(provider.requests)
