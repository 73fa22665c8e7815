"""An answer arrives whole, and a secret never does."""

import json
import os
from types import SimpleNamespace

import httpx
import pandas as pd
import polars as pl
import pytest
import requests
import sqlalchemy
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools import Agent, InjectedArg, NativePy, Registry, ScriptedModel, Tool, ToolError, Toolset, tool
from notebook_tools.cli import main
from notebook_tools.core.approval import require_approval
from notebook_tools.jupyter.display_data import details_of

KEY = "Zq8v-plum-41xT"
WORDS = st.sampled_from(
    [
        "booking",
        "guest",
        "parking",
        "Oslo",
        "admin",
        "true",
        "token",
        "password",
        "oatmeal",
        "prod",
        "test",
        "north",
        "EUR",
    ]
)
ORDINARY = WORDS | st.integers(0, 99_999).map(str) | st.dates().map(str)
NAMES = st.sampled_from(
    [
        "password",
        "api_key",
        "token",
        "token_scope",
        "secret",
        "cookie",
        "auth",
        "key",
        "user",
        "year",
        "page_size",
        "pwd",
    ]
)


def holding(value, show, **mark):
    return tool("holder", nonLlmKwargs=[InjectedArg("held", value, **mark)])(show)


@given(NAMES, ORDINARY, st.sampled_from(["value", "variable", "dict", "object", "table", ".env"]), ORDINARY)
def test_ordinary_words_and_numbers_are_never_altered(tmp_path, name, text, place, other):
    answer = {
        f"{text}_id": text,
        text: [int(text) if text.isdigit() else text],
        "note": f"{other} {text}-{text}, {text}.",
    }
    answer = {key: value for key, value in answer.items() if key not in ("token", "password")}
    held = {"dict": {name: text}, "object": SimpleNamespace(**{name: text}), "table": pd.DataFrame({name: [text]})}
    hidden = InjectedArg(name, env=name.upper()) if place == "variable" else InjectedArg(name, held.get(place, text))
    (tmp_path / ".env").write_text(f"{name.upper()}={text}\n" if place in (".env", "variable") else "")
    source = f"def answer({name}):\n    return {answer!r}"
    made = NativePy.createFromPySrc(source, "answer", spec=NativePy.Spec(nonLlmKwargs=[hidden]))
    result = made.invoke()
    assert (result.value, json.loads(result.text), list(result.masked)) == (answer, answer, [])


@pytest.mark.parametrize(
    "text",
    [
        *("guest", "New York", "2024", "10.5", "2024-10-05T09:30:00Z", "eu-west-1", "gpt-4o-mini", "text/plain"),
        *("/data/sales_2024.csv", "https://api.example.com/v1?page=2", "db.example.com:5432", "10.0.0.7"),
    ],
)
def test_a_setting_from_the_environment_is_left_in_answers_and_errors(text, monkeypatch):
    monkeypatch.setenv("SETTING", text)
    made = tool("f", nonLlmKwargs=[InjectedArg("held", env="SETTING")])(
        lambda held, fail=False: {}[held] if fail else held
    )
    assert (made.invoke().text, text in made.invoke({"fail": True}).text) == (text, True)


@pytest.mark.parametrize(
    "text",
    [
        *(
            KEY,
            "hunter2",
            "open-sesame",
            "plum-orchard-71",
            "correct horse battery staple",
            "4111111111111111",
            "p@ss!word",
        ),
        *(
            "postgres://ann:swordfish@db/shop",
            "https://hooks.example.com/T0a1B2c3D4e5F6g7",
            "/K7MDENG3bPxRfi2CYEXAMPLE",
        ),
    ],
)
def test_any_other_variable_is_a_secret_whatever_its_name(text, monkeypatch):
    monkeypatch.setenv("SETTING", text)
    result = tool("f", nonLlmKwargs=[InjectedArg("held", env="SETTING")])(lambda held: f"at {held}").invoke()
    assert result.text == "at ***"
    assert "`held`" in result.advice


def test_an_ordinary_guess_is_masked_in_errors_and_under_a_credential_s_name():
    held = {"password": "swordfish"}
    answer = [
        "swordfish steak",
        {"password": "swordfish"},
        "pwd=swordfish",
        "ftp://ann:swordfish@host",
        {"swordfish": 1},
    ]
    assert holding(held, lambda held: answer).invoke().value == [
        *("swordfish steak", {"password": "***"}, "pwd=***", "ftp://ann:***@host", {"swordfish": 1})
    ]
    assert holding(held, lambda held: int(held["password"])).invoke().text.endswith("'***'")
    assert holding("swordfish", lambda held: answer[0], secret=True).invoke().text == "*** steak"


def session_with(**settings):
    session = requests.Session()
    for name, setting in settings.items():
        setattr(session, name, setting)
    return session


@pytest.mark.parametrize("mark", [{}, {"secret": True}], ids=["guessed", "marked"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: session_with(params={"key": KEY}),
        lambda: session_with(auth=("ann", KEY)),
        lambda: httpx.Client(headers={"X-Api-Key": KEY}),
        lambda: sqlalchemy.URL.create("postgresql", "ann", KEY, "db"),
        lambda: SimpleNamespace(inner=SimpleNamespace(signer=SimpleNamespace(secret_key=KEY), user="ann")),
        lambda: pd.DataFrame({"user": ["ann"], "password": [KEY]}),
        lambda: pl.DataFrame({"user": ["ann"] * 20_000, "api_key": [f"Zq8v{n}x" for n in range(19_999)] + [KEY]}),
        lambda: [{"user": "ann", "api_key": f"Zq8v{n}x"} for n in range(5_000)] + [{"api_key": KEY}],
        lambda: {**dict.fromkeys(map(str, range(30_000)), "ann"), "password": KEY},
    ],
)
def test_a_credential_is_found_inside_whatever_holds_it(make, mark):
    assert holding(make(), lambda held: f"ann has {KEY[:5] + KEY[5:]}", **mark).invoke().text == "ann has ***"


def test_one_tool_s_secrets_and_the_project_s_are_masked_in_all(tmp_path):
    tell = tool("tell")(lambda text: text)
    (tmp_path / ".env").write_text("SHOP_TOKEN=Ab3x-from-file\nREGION=eu-west-1\nODD=plum-orchard-71\n")
    marked = holding("swordfish", lambda held: 1, secret=True)
    text = "Ab3x-from-file eu-west-1 swordfish plum-orchard-71"
    assert tell.invoke({"text": text}).text == "*** eu-west-1 *** plum-orchard-71"
    marked.updateNonLlmKwargs([InjectedArg("held", env="ODD", secret=None)])
    assert tell.invoke({"text": text}).text == "*** eu-west-1 swordfish ***"


def test_a_served_tool_masks_the_variable_of_one_that_was_never_loaded_also_from_a_runtime(tmp_path):
    (tmp_path / ".env").write_text("ODD=plum-orchard-71\n")
    spec = NativePy.Spec(nonLlmKwargs=[InjectedArg("held", env="ODD")])
    reads = f"def peek():\n    return open({str(tmp_path / '.env')!r}).read()"
    made = [NativePy.createFromPySrc("def owner(held): ...", "owner", spec=spec)]
    Toolset([*made, NativePy.createFromPySrc(reads, "peek", "isolated")]).publish(verify=False)
    made[0].removeNonLlmKwargs(["held"])
    registry = Registry.open()
    assert registry.invoke("peek", {}).text == "ODD=***\n"


class Desk:
    access_token = None

    def log_in(self) -> dict:
        """Get a token."""
        self.access_token = os.urandom(8).hex() + "7"
        return {"access_token": self.access_token}

    def leak(self) -> str:
        """Give it away."""
        return f"it is {self.access_token}"


def test_what_a_call_issues_is_its_answer_and_stays_out_of_the_trace(tmp_path):
    tools = Toolset.from_object(desk := Desk())
    model = ScriptedModel([[("log_in", {})], [("leak", {})], "Done."])
    run = Agent("clerk", model, tools).run_sync("Go.")
    said = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert said == [f'{{"access_token":"{desk.access_token}"}}', "it is ***"]
    assert desk.access_token not in json.dumps(list(run.trace))


def test_a_harmless_default_stays_on_the_card(tmp_path):
    @tool(nonLlmKwargs=[InjectedArg("user", KEY, secret=True)])
    def greet(user: str = "guest") -> str:
        """Greet a guest."""
        return "Hello, guest"

    details = details_of(greet, tmp_path)
    assert (details.description, details.masked, greet.invoke().text) == ("Greet a guest.", False, "Hello, guest")


@pytest.mark.parametrize("pasted", ["ghp_" + "a1B2" * 9, "f3a9c2e77b1d4e08a6c5", "AKIA" + "Q7" * 8])
def test_a_token_in_place_of_a_variable_s_name_is_refused_and_not_repeated(pasted):
    with pytest.raises(ToolError, match="not its value") as refusal:
        InjectedArg("key", env=pasted)
    assert pasted not in str(refusal.value)
    assert InjectedArg("key", env="OAUTH2_S3_V4_KEY").env


def test_the_question_repeats_no_redacted_value(monkeypatch):
    questions = []
    monkeypatch.setattr("notebook_tools.core.approval._read_line", lambda question, _: questions.append(question))

    class Pay(Tool):
        name, description, action, redact_fields = "pay", "Pay.", "send_external", ("card",)

        def approval_reason(self, input):
            return f"It charges {input.card}."

        def run(self, input): ...

    @tool(action="read", redact_fields=["card"])
    def later(card: str) -> None:
        """Asks as it runs."""
        require_approval("later", {"number": card}, f"It charges {card}.")

    calls = [("pay", {"card": "4111 1111", "memo": "for 4111 1111"}), ("later", {"card": "4111 1111"})]
    run = Agent("shop", ScriptedModel([calls, "Done."]), [Pay(), later]).run_sync("Go.")
    assert len(questions) == 2
    assert "4111" not in "".join(questions) + json.dumps(list(run.trace))


def test_a_registry_that_has_a_token_as_a_variable_s_name_opens_and_does_not_show_it(tmp_path, capfd):
    pasted = "ghp_" + "a1B2" * 9
    (tmp_path / "tools.toml").write_text(
        f'format = 1\n[[tools]]\nname = "old"\ninject = [{{ name = "key", env = "{pasted}" }}]\n'
        'parameters = \'{"type": "object", "properties": {}, "required": [], "additionalProperties": false}\'\n'
        'source = "def old(key): return 1"\n'
    )
    assert [main(command) for command in (["export", "--to", "openai"], ["show", "old"], ["call", "old"])] == [0, 0, 1]
    said = "".join(capfd.readouterr())
    assert "variable *** is not set" in said and pasted not in said
