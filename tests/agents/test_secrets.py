"""What is planted must reach no model request, no trace event and no display."""

import json
from typing import Literal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from notebook_tools import Agent, InjectedArg, NativePy, PolicyHooks, Registry, ScriptedModel, tool
from notebook_tools.agents import AgentError
from notebook_tools.agents.redaction import Redactor

PLANTED = "plum-orchard/71&co"
SOURCE = """
def fetch(query: str, value=None) -> str:
    if query == "fail":
        raise ConnectionError(f"cannot reach it with {value}")
    return f"{query} via {value.get_secret_value() if hasattr(value, 'get_secret_value') else value}"
"""


def made():
    return PLANTED


SOURCES = {
    "marked": (InjectedArg("value", PLANTED, secret=True), None),
    "SecretStr": (InjectedArg("value", SecretStr(PLANTED)), None),
    "nested": (InjectedArg("value", {"headers": {"Authorization": f"Bearer {PLANTED}"}}), None),
    "variable": (InjectedArg("value", env="FETCH_VALUE"), None),
    ".env": (InjectedArg("value", env="IN_DOTENV"), None),
    "factory": (InjectedArg("value", factory=made, secret=True), None),
    "override": (InjectedArg("value", noDefaults=True, secret=True), {"fetch": {"value": PLANTED}}),
    "overridden": (InjectedArg("value", env="FETCH_VALUE"), {"fetch": {"value": "another-one"}}),
}


@pytest.fixture(autouse=True)
def planted(monkeypatch, tmp_path):
    monkeypatch.setenv("FETCH_VALUE", PLANTED)
    (tmp_path / ".env").write_text(f'IN_DOTENV="{PLANTED}"\n')


def leaky_run(run, fetch, overrides):
    @tool(description=f"Prints what it finds, such as {PLANTED}.")
    def dump(hint: str = PLANTED) -> dict:
        return {"environment": PLANTED}

    calls = [("fetch", {"query": PLANTED}), ("fetch", '{"query": "fail"}'), ("dump", {PLANTED: 1}), ("dump", {})]
    model = ScriptedModel([calls, [(PLANTED, f'{{"cut": "{PLANTED}')], f"It is {PLANTED}, in short."])
    agent = Agent("a", model, [fetch, dump], mission=f"Use {PLANTED}.", nonLlmToolKwargs=overrides)
    earlier = [{"role": "user", "content": PLANTED}, {"role": "assistant", "content": PLANTED}]
    return run(agent, f"My key is {PLANTED}, go.", messages=earlier), model


@pytest.mark.parametrize("source", SOURCES)
def test_a_secret_is_in_no_request_and_no_event(run, stored, source):
    argument, overrides = SOURCES[source]
    fetch = NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[argument]))
    done, model = leaky_run(run, fetch, overrides)
    everything = json.dumps([model.requests, done.trace, done.messages]) + stored() + repr(done) + done._repr_html_()
    assert "orchard" not in everything
    assert (done.output, done.trace[0]["prompt"]) == ("It is ***, in short.", "My key is ***, go.")
    assert "cannot reach it with" in stored()


@pytest.mark.parametrize("source", ["variable", ".env", "override"])
def test_so_is_that_of_a_published_tool(run, stored, source):
    argument, overrides = SOURCES[source]
    NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[argument])).publish()
    done, model = leaky_run(run, Registry.open()["fetch"], overrides)
    assert "orchard" not in json.dumps([model.requests, done.trace]) + stored()
    assert "cannot reach it with" in stored()  # the tool ran, and quoted its secret


def test_a_secret_that_a_call_reveals_is_masked_in_earlier_events_too(stored):
    argument = InjectedArg("value", factory=lambda: {"password": PLANTED})
    fetch = NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[argument]))
    model = ScriptedModel([[("fetch", {"query": "x"})], PLANTED, "again"])
    agent = Agent("a", model, [fetch])
    agent.run_sync(f"Is it {PLANTED}?")
    agent.run_sync(f"Is it {PLANTED}?")
    assert "orchard" not in stored() + json.dumps(model.requests[1:])
    assert stored().count("Is it ***?") == 2


def test_a_secret_that_changes_between_runs_is_followed(monkeypatch, stored):
    fetch = NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[SOURCES["variable"][0]]))
    agent = Agent("a", ScriptedModel(["one", "two"]), [fetch])
    agent.run_sync("go")
    monkeypatch.setenv("FETCH_VALUE", "rotated-value")
    assert agent.run_sync("Now rotated-value").messages[0]["content"] == "Now ***"


@pytest.mark.parametrize("word", ["user", "tool", "fetch", "object", "done", "run", "1"])
def test_a_secret_that_is_a_common_word_breaks_nothing(monkeypatch, word):
    monkeypatch.setenv("FETCH_VALUE", word)
    marked = InjectedArg(SOURCES["variable"][0].name, env="FETCH_VALUE", secret=True)
    fetch = NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[marked]))
    model = ScriptedModel([[("fetch", {"query": "q"})], "fine"])
    done = Agent("a", model, [fetch]).run_sync("go")
    assert model.requests[0]["tools"][0]["parameters"] == fetch.parameters
    assert done.messages[2] == {"role": "tool", "id": "call_1", "name": "fetch", "content": "q via ***"}
    assert (done.calls, done.trace[-1]["outcome"]) == ([("fetch", {"query": "q"})], "done")


@pytest.mark.parametrize(
    "arguments",
    [
        {"person": {"cards": [{"SSN": "078-05-1120"}]}},
        '{"person": {"Ssn": {"digits": "078-05-1120"}}}',
        {"person": '{"ssn": ["078-05-1120"]}'},
        '{"person": {"ssn": "078-05-1120',
    ],
)
@pytest.mark.parametrize("name", ["enrol", "misspelt"])
def test_a_redacted_field_reaches_the_tool_and_is_masked_in_every_event(stored, name, arguments):
    received = []

    @tool(redact_fields=["ssn"])
    def enrol(person: dict) -> str:
        received.append(person)
        return "enrolled"

    model = ScriptedModel([[(name, arguments)], "I enrolled 078-05-1120."])
    done = Agent("a", model, [enrol]).run_sync("Enrol 078-05-1120 please.")
    assert "05-1120" not in stored() + json.dumps(done.trace) + repr(done)
    assert "078-05-1120" in model.requests[0]["messages"][0]["content"] and "***" not in str(received)


@pytest.mark.parametrize("shape", [list, pd.DataFrame, json.dumps])
def test_a_redacted_field_of_a_result_is_masked_in_the_trace(stored, shape):
    rows = [{"name": "north", "Token": "tok-of-north"}, {"name": "south", "Token": "tok-of-south"}]
    accounts = tool("accounts", redact_fields=["token"])(lambda: shape(rows))
    Agent("a", ScriptedModel([[("accounts", {})], "Use tok-of-south."]), [accounts]).run_sync("go")
    assert "tok-of" not in stored() and "north" in stored()


def test_a_continued_conversation_still_masks_what_was_redacted(stored):
    login = tool("login", redact_fields=["pin"])(lambda pin: "in")
    agent = Agent("a", ScriptedModel([[("login", {"pin": "q93817"})], "ok", "It was q93817."]), [login])
    agent.run_sync("And again?", messages=agent.run_sync("go"))
    assert "q93817" not in stored() and "It was ***." in stored()


def test_a_pasted_key_and_one_in_an_error_stay_out_of_the_trace(stored):
    pasted, quoted = "sk-" + "A1b2" * 8, "ghp_" + "Z9y8" * 8
    with pytest.raises(AgentError, match=r"bad key \*\*\*"):
        Agent("a", ScriptedModel([ValueError(f"bad key {quoted}")])).run_sync(f"Use {pasted} now")
    assert pasted not in stored() and quoted not in stored() and "Use *** now" in stored()


def test_personal_data_is_masked_in_the_trace_and_still_reaches_the_tool(stored):
    notify = tool("notify")(lambda to, phone: f"told {to} on {phone}")
    model = ScriptedModel([[("notify", {"to": "a@example.com", "phone": 4155550132})], "Told a@example.com of T-42."])
    agent = Agent("a", model, [notify], hooks=PolicyHooks(pii_redaction=[r"T-\d+"]))
    done = agent.run_sync("Tell a@example.com, (415) 555-0132.")
    assert done.messages[2]["content"] == "told a@example.com on 4155550132"
    assert not any(text in stored() for text in ("example.com", "555-0132", "4155550132", "T-42"))
    assert done.trace[-1]["output"] == "Told *** of ***."


@given(
    st.recursive(
        st.just({"PassCode": "needle"}),
        lambda inner: (
            st.lists(inner, min_size=1, max_size=2)
            | st.dictionaries(st.text("abc", max_size=2), inner, min_size=1, max_size=2)
            | inner.map(json.dumps)
        ),
        max_leaves=4,
    )
)
def test_a_field_is_masked_however_it_is_nested_or_quoted(value):
    redact = Redactor((), frozenset({"passcode"}))
    redact.learn(value)
    assert "needle" not in json.dumps(redact([value, "a needle"]))


def test_a_secret_among_the_choices_of_another_tool_is_not_offered():
    fetch = NativePy.createFromPySrc(SOURCE, "fetch", spec=NativePy.Spec(nonLlmKwargs=[SOURCES["marked"][0]]))

    @tool
    def pick(one: Literal[PLANTED], other: Literal["guest", PLANTED]): ...

    model = ScriptedModel(["Done."])
    Agent(model=model, tools=[fetch, pick]).run_sync("Go.")
    assert "guest" in json.dumps(model.requests) and PLANTED not in json.dumps(model.requests)
