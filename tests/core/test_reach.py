"""Secrets in other places than an injected string, and in other spellings."""

import base64
import html
import json
from pathlib import PurePosixPath
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import AnyUrl

from notebook_tools import C3Method, DomainError, InjectedArg, NativePy, tool

KEY = 'pl"um\\<jam>-é'


def given(value, function, **options):
    return tool("given", nonLlmKwargs=[InjectedArg(name="held", defaultValue=value, **options)])(function)


@pytest.mark.parametrize(
    ("spell", "shown"),
    [
        (lambda held: str(held.encode()), "b'***'"),
        (lambda held: ascii(held), "'***'"),
        (lambda held: html.escape(held), "***"),
        (lambda held: base64.b64encode(held.encode()).decode(), "***"),
        (lambda held: json.dumps(json.dumps(held)), '"\\"***\\""'),
    ],
)
def test_a_secret_is_masked_in_other_spellings(spell, shown):
    assert given(KEY, spell, secret=True).invoke().text == shown


@pytest.mark.parametrize("value", [PurePosixPath("/vault/plum"), UUID(int=7), AnyUrl("https://example.com/plum")])
def test_a_secret_need_not_be_a_string(value):
    assert given(value, lambda held: [held, f"at {held}"], secret=True).invoke().value == ["***", "at ***"]
    assert given(value, lambda held: f"{held}").invoke().value == str(value)


def test_the_password_of_a_url_object_is_masked():
    url = AnyUrl("postgres://me:plum-jam@db/sales")
    assert given(url, lambda held: held).invoke().value == "postgres://me:***@db/sales"


def test_a_domain_errors_code_is_masked():
    def refuse(held):
        raise DomainError(f"BAD_{held}", "No.")

    assert given(KEY, refuse, secret=True).invoke().text == "BAD_***: No."


class Client:
    def __init__(self):
        self.api_key, self.region = KEY, "north"

    def status(self):
        return f"{self.region} refused {self.api_key}"


def test_the_key_of_a_client_is_masked():
    client = Client()
    tools = [C3Method.createFromObjAndMethodName(client, "status"), given(client, lambda held: held.status())]
    assert [each.invoke().text for each in tools] == ["north refused ***"] * 2
    client.api_key = "rotated-key"
    assert [each.invoke().text for each in tools] == ["north refused ***"] * 2


@pytest.mark.parametrize(
    "body", ["API_KEY", "helper()", "[API_KEY for _ in 'a'][0]", "closed()", "wrapped()", "bound()", "Vault().open()"]
)
def test_a_key_that_the_function_can_reach_is_masked_as_it_changes(body):
    source = (
        "API_KEY = None\n"
        "def load():\n    global API_KEY\n    API_KEY = 'plum-'.title() * 2\n"
        "def helper(): return API_KEY\n"
        "import functools\nwrapped, bound = functools.lru_cache(0)(helper), functools.partial(helper)\n"
        "class Vault:\n    def open(self): return API_KEY\n"
        "closed = (lambda password: lambda: password)('jam-'.title() * 2)\n"
        f"def show(): return 'with ' + {body}"
    )
    show = NativePy.createFromPySrc(source, "show", spec=NativePy.Spec(initFunction="load"))
    assert show.invoke().text == "with ***"
    show.origin.namespace["API_KEY"] = "rotated-key"
    assert show.invoke().text == "with ***"


def test_a_key_typed_into_a_description_is_not_shown():
    shaped = "sk-" + "Ab1" * 8

    def search(query: Annotated[str, f"Sent with {shaped}"]): ...

    search.__doc__ = f"Uses {shaped}."
    made = tool(search)
    assert (made.description, made.parameters["properties"]["query"]["description"]) == ("Uses ***.", "Sent with ***")


def test_a_format_shown_in_prose_is_no_secret():
    prose = "Takes postgres://user:password@host/db or /v1?api_key=YOUR_KEY"
    connect = NativePy.createFromPySrc(
        f"def connect():\n    '{prose}'\n    return 'wrong password'  # {prose}", "connect"
    )
    assert (connect.description, connect.invoke().text) == (prose, "wrong password")
