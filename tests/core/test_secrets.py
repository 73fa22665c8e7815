import json
import logging
import os
import traceback
from urllib.parse import quote

import pandas as pd
import pytest
from pydantic import BaseModel, SecretStr

from notebook_tools import Ctx, InjectedArg, NativePy, ToolError, tool
from notebook_tools.core.masking import mask
from notebook_tools.core.typed_secrets import credentials_in_source, mask_source

PLAIN = 'pl"um/ja m-é'
SHAPED = "sk-" + "Ab1" * 8


class Settings(BaseModel):
    host: str
    password: str


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("api_key", PLAIN),
        ("dbPassword", "hunter"),
        ("GITHUB_TOKEN_2", "abc"),
        ("weather_key", "9f8e7d6c5b4a"),
        ("anything", SHAPED),
        ("anything", SecretStr("x")),
        ("url", "postgresql://app:pl4in@db/shop"),
        ("url", "https://example.com/v1?appid=abcdef&q=1"),
        ("odbc", "Server=db;Uid=app;Pwd=plain;"),
        ("headers", {"Accept": "json", "X-Api-Key": "abc"}),
        ("config", {"db": [{"password": "abc"}]}),
        ("auth", ("app", "plain")),
        ("settings", Settings(host="db", password="plain")),
    ],
)
def test_credentials_are_recognised(name, value):
    assert InjectedArg(name, value).is_secret()
    assert repr(InjectedArg(name, value)) == f"InjectedArg({name}: ***)"
    assert not InjectedArg(name, value, secret=False).is_secret()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 10),
        ("sort_key", "id"),
        ("key", "customer_id"),
        ("key", "reports/2030"),
        ("pad_token", "[PAD]"),
        ("token_url", "https://example.com/oauth/token"),
        ("password_file", "/run/secrets/db"),
        ("author", "anonymous"),
        ("secretary", "the front desk"),
        ("tokenizer", "gpt2"),
        ("package", "sk-learn-compatible-estimators"),
        ("url", "postgresql://app@db:5432/shop"),
        ("url", "https://example.com:8080/a@b"),
        ("commit", "9f8e7d6c5b4a9f8e7d6c5b4a9f8e7d6c5b4a9f8e"),
        ("api_key", ""),
    ],
)
def test_ordinary_values_are_not(name, value):
    assert not InjectedArg(name, value).is_secret()


@pytest.mark.parametrize(
    "respond",
    [
        lambda key: f"before {key} after",
        lambda key: {"before": [f"x{key}"], key: "after"},
        lambda key: f"before {json.dumps(key)} {key!r} {quote(key, safe='')} after",
        lambda key: pd.DataFrame({"before": [key], key: ["after"]}),
        lambda key: int(f"before {key} after"),
        lambda key: {}[f"before {key} after"],
    ],
)
def test_secrets_are_masked_in_results_and_errors(respond):
    result = tool("f", nonLlmKwargs=[InjectedArg("api_key", PLAIN)])(lambda api_key: respond(api_key)).invoke()
    shown = result.text + repr(result) + repr(result.error) + repr(result.value)
    assert "um/ja" not in shown and "um%2F" not in shown
    assert "before" in result.text and "after" in result.text and "***" in result.text


def test_a_secret_that_straddles_the_cut_is_masked():
    f = tool("f", nonLlmKwargs=[InjectedArg("token", "Z" * 300)])(lambda token: "a" * 49_800 + token + "a" * 999)
    failing = tool("g", nonLlmKwargs=f.nonLlmKwargs)(lambda token: {}["a" * 49_800 + token + "a" * 999])
    for text in (f.invoke().text, failing.invoke().text):
        assert "Z" not in text and "a***a" in text


def test_secrets_of_every_source_are_masked(monkeypatch):
    monkeypatch.setenv("WHERE", "from-env")
    hidden = [
        InjectedArg("a", env="WHERE"),
        InjectedArg("b", 4711, secret=True),
        InjectedArg("c", factory=lambda: {"Authorization": "Bearer made-7"}),
        InjectedArg("token", noDefaults=True),
        InjectedArg("e", {"Pin": "redacted", "size": "ordinary"}),
    ]
    f = tool("f", nonLlmKwargs=hidden, redact_fields=["pin"])(
        lambda a, b, c, token, e: [a, b, c["Authorization"].split()[1], token, *e.values()]
    )
    assert f.invoke({}, {"token": "given-7"}).value == ["***"] * 5 + ["ordinary"]


def test_a_short_secret_leaves_the_rest_of_a_message():
    assert mask("a banana, a key", ["a"]) == "*** banana, *** key"


def test_the_authors_traceback_holds_no_secret():
    @tool(nonLlmKwargs=[InjectedArg("token", SHAPED)])
    def f(token):
        try:
            open(token).close()
        except OSError as error:
            raise RuntimeError(f"refused {token}") from error

    with pytest.raises(RuntimeError, match=r"refused \*\*\*") as raised:
        f.call()
    assert SHAPED not in "".join(traceback.format_exception(raised.value))


def test_the_log_holds_no_secret(caplog):
    @tool(nonLlmKwargs=[InjectedArg("token", SHAPED)])
    def f(ctx: Ctx, token):
        ctx.logger.info("using %s", token)

    with caplog.at_level(logging.INFO):
        f.invoke()
    assert caplog.messages == ["using ***"]


def test_credentials_typed_into_source_are_not_shown():
    source = f"def f(a={SHAPED!r}):\n    password = 'plain-one'\n    return [a, password]\n"
    f = NativePy.createFromPySrc(source, "f")
    assert f.invoke().value == ["***", "***"]
    assert f.parameters["properties"] == {"a": {}}
    assert mask_source(source) == "def f(a='***'):\n    password = '***'\n    return [a, password]\n"
    with pytest.raises(ToolError) as raised:
        NativePy.createFromPySrc("def f():\n    password = 'plain-one\n", "f")
    assert "line 2" in str(raised.value) and "plain-one" not in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY: str = 'plain'",
        "self.token = 'plain-1'",
        "os.environ['DB_PASSWORD'] = 'plain'",
        "key = os.getenv('API_KEY', 'plain')",
        "connect(user='app', password='plain')",
        "get(url, headers={'Authorization': 'Bearer plain'})",
        "get(url, auth=('app', 'plain'))",
        "user, password = 'app', 'plain'",
        "url = f'mysql://app:plain@{host}/db'",
        f"# the old one was {SHAPED}",
    ],
)
def test_credentials_in_source_are_found_by_line(line):
    assert {credential.line for credential in credentials_in_source(f"x = 1\n{line}\n")} == {2}


@pytest.mark.parametrize(
    "line",
    [
        "api_key = os.environ['API_KEY']",
        "headers = {'Authorization': f'Bearer {token}'}",
        "headers = {'Authorization': 'Bearer ' + token}",
        "url = f'mysql://app:{password}@db/shop?token={token}'",
        "connect(user=user, password=password)",
        "connect(\n    password=password\n)",
        "token=tokens[0]",
        r"word_token = r'[^\W\d]\w*'",
        "rows.sort(key='name'); token = row.get('token', '')",
        "labels = {'password': 'Type your password here'}",
        "Client(api_key=api_key, token_type='access')",
        "counts = {'pass': 'green', 'fail': 'red'}",
    ],
)
def test_ordinary_source_has_none(line):
    assert credentials_in_source(line) == []


def test_words_that_code_calls_tokens_are_not_masked():
    source = "def f(token='the'):\n    cls_token = '[CLS]'\n    return [token, cls_token, 'the end']"
    f = NativePy.createFromPySrc(source, "f")
    assert f.invoke().value == ["the", "[CLS]", "the end"]


def test_a_marked_default_of_the_function_is_masked():
    f = tool("f", nonLlmKwargs=[InjectedArg("pin", secret=True)])(lambda pin="open-up": f"with {pin}")
    assert f.invoke().text == "with ***"


def test_an_error_that_quotes_a_credential_which_was_not_injected_is_masked(monkeypatch):
    monkeypatch.setenv("DB", "postgresql://app:pl4in@db/shop")
    assert tool("f")(lambda: {}[os.environ["DB"]]).invoke().text.endswith("'postgresql://app:***@db/shop'")


def test_a_password_among_many_settings_is_masked():
    settings = {f"option_{n}": n for n in range(1000)} | {"db": {"password": "plain-one"}}
    f = tool("f", nonLlmKwargs=[InjectedArg("settings", settings)])(lambda settings: settings["db"])
    assert f.invoke().value == f.invoke().value == {"password": "***"}


def test_a_key_put_in_place_into_a_large_value_is_masked_at_once_but_an_issued_one_is_the_answer():
    rows = [{"n": n, "note": "plain"} for n in range(5_000)]

    @tool(nonLlmKwargs=[InjectedArg("rows", rows)])
    def row(n: int, rows, issue: bool = False):
        if issue:
            rows.append({"api_key": "n3w-T0ken-Xq81v"})
        return list(rows[n].values())[-1]

    assert row.invoke({"n": 7}).text == "plain"
    rows[7]["password"] = "tr0ub4dor&3"
    assert row.invoke({"n": 7}).text == "***"
    assert row.invoke({"n": -1, "issue": True}).text == "n3w-T0ken-Xq81v"
