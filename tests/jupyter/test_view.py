"""What a card is told, and what its requests do, without a kernel or a browser."""

import functools
import json
from html.parser import HTMLParser
from typing import Annotated

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.interactiveshell import InteractiveShell
from pydantic import BaseModel, SecretStr

from notebook_tools import C3Method, Gallery, InjectedArg, NativePy, Registry, Tool, ToolError, tool
from notebook_tools.jupyter import card
from notebook_tools.jupyter.display_data import details_of
from notebook_tools.jupyter.view import forms, injecting
from notebook_tools.jupyter.view.live import CardRequests, LiveRequests

PLAIN = "plum-tractor-velvet"
SHAPED = "sk-" + "a1B2" * 8


def make(source, *hidden, **options):
    name = source.rpartition("def ")[2].partition("(")[0]
    return NativePy.createFromPySrc(source, name, spec=NativePy.Spec(nonLlmKwargs=hidden, **options))


def asker(made):
    requests = CardRequests(made)
    requests.refresh()

    def ask(op, **args):
        reply = requests.answer(op, {"key": made.name, **args})
        assert "error" not in reply, reply
        return json.loads(json.dumps(reply["result"], allow_nan=False))

    return ask


def all_that_is_shown(made, root):
    ask = asker(made)
    replies = [ask("card"), ask("source"), ask("model_view", target="openai", strict=False)]
    cells = [ask("cell", purpose="use")]
    return json.dumps([replies, cells, vars(details_of(made, root)), Gallery().rows, forms.card_html(replies[0])])


@pytest.mark.parametrize(
    ("source", "hidden", "options"),
    [
        ("def f(x: str): ...", [InjectedArg("x", PLAIN, secret=True)], {}),
        ("def f(api_key: str): ...", [InjectedArg("api_key", PLAIN)], {}),
        ("def f(x: str): ...", [InjectedArg("x", SHAPED)], {}),
        ("def f(x: str): ...", [InjectedArg("x", "y" * 70 + " " + SHAPED + " " + "z" * 70)], {}),
        ("def f(x): ...", [InjectedArg("x", SecretStr(PLAIN))], {}),
        ("def f(x): ...", [InjectedArg("x", {"db": [{"password": PLAIN}]})], {}),
        ("def f(x): ...", [InjectedArg("x", [{"password": PLAIN}] * 5000)], {}),
        ("def f(x: str): ...", [InjectedArg("x", namespace={"x": PLAIN}, secret=True)], {}),
        ("def f(x: str): ...", [InjectedArg("x", PLAIN)], {"redact_fields": ["x"]}),
        ("def f(x: str): ...", [InjectedArg("x", "from-the-environment")], {}),
        (f"def f(x: str = {PLAIN!r}): ...", [InjectedArg("x", secret=True)], {}),
        (f"def f(password: str = {PLAIN!r}): ...", [], {}),
        (f"TOKEN = {PLAIN!r}\ndef f(): return TOKEN", [], {}),
        (f"def f():\n    'Uses {SHAPED}.'", [], {}),
        (f"def f():\n    ...  # {SHAPED}", [], {}),
        ("def f(): ...", [], {"description": f"Uses {SHAPED}"}),
        ("def f(token: str): ...", [], {"examples": [{"token": PLAIN}]}),
        (f"import requests\ndef f(): requests.post('https://u:{PLAIN}@example.test')", [], {"action": "read"}),
    ],
)
def test_no_secret_is_shown_or_stored(tmp_path, monkeypatch, source, hidden, options):
    monkeypatch.setenv("DB_PASSWORD", "from-the-environment")
    shown = all_that_is_shown(make(source, *hidden, **options), tmp_path)
    assert [text for text in (PLAIN, SHAPED[:12], "from-the-environment") if text in shown] == []


def test_a_secret_in_a_decorator_stays_out_after_it_is_replaced(tmp_path):
    @tool(nonLlmKwargs=[InjectedArg("word", "only-in-the-decorator", secret=True)])
    def vault(word: str):
        return word

    vault.updateNonLlmKwargs([InjectedArg("word", env="WORD")])
    assert asker(vault)("source")["source"].startswith("def vault")
    assert "only-in-the-decorator" not in all_that_is_shown(vault, tmp_path)


def test_ordinary_values_show_and_a_secret_does_not_rename_anything():
    hidden = InjectedArg("sort_key", "id"), InjectedArg("max_tokens", 10), InjectedArg("password", "string")
    shown = asker(make("def f(string: str, sort_key, max_tokens, password): ...", *hidden))("card")
    assert [argument["shown"] for argument in shown["injected"]] == ["'id'", "10", "***"]
    assert shown["schema"]["properties"] == {"string": {"type": "string"}}


def test_a_large_value_is_never_copied_hashed_printed_or_made(tmp_path):
    def forbidden(*args, **kwargs):
        pytest.fail("the card touched the data")

    touches = ("__repr__", "__str__", "__hash__", "__eq__", "__iter__", "__reduce_ex__", "__deepcopy__", "copy")
    frame = type("Frame", (pd.DataFrame,), dict.fromkeys(touches, forbidden))({"a": range(1000)})
    rows = type("Rows", (list,), dict.fromkeys(touches, forbidden))(range(100_000))
    hidden = InjectedArg("frame", frame), InjectedArg("rows", rows), InjectedArg("later", factory=forbidden)
    shown = all_that_is_shown(make("def f(frame, rows, later): ...", *hidden), tmp_path)
    assert "<Frame 1000 x 1>" in shown and "<Rows of 100,000>" in shown


def test_a_required_parameter_with_no_json_form_is_explained():
    @tool
    def total(frame: pd.DataFrame, column: str): ...

    shown = asker(total)("card")
    assert (list(shown["schema"]["properties"]), shown["runnable"]) == (["column"], False)
    assert "frame: DataFrame has no JSON form. Hide it" in card.mimebundle(total)["text/plain"]


def test_outside_a_kernel_there_is_only_text_and_nothing_is_written(tmp_path):
    made = make("def f(a: list[int], b: str | None = None, c=1):\n    'Does f.'", InjectedArg("c", 2), action="read")
    assert card.mimebundle(made) == {
        "text/plain": "f  [draft, read]\nDoes f.\nModel sees:\n  a  list of integer  required\n"
        "  b  string or null   null\nHidden:\n  c  2"
    }
    assert "Does f." in repr(Gallery())
    assert list(tmp_path.iterdir()) == []


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from(["<script>", "</p>", "<!--", "&lt;", '"', "<img src=x>", "x"]), min_size=1).map("".join)
)
def test_text_stays_text_in_the_static_forms(text):
    schema = {"type": "object", "properties": {text: {"enum": [text], "description": text}}}
    made = Tool("t", text, schema, lambda **arguments: None)
    for html in (forms.card_html(asker(made)("card")), forms.gallery_html(LiveRequests(Gallery().root).gallery())):
        tags, parser, words = set(), HTMLParser(), []
        parser.handle_starttag = lambda tag, attributes, tags=tags: tags.add(tag)
        parser.handle_data = words.append
        parser.feed(html)
        assert tags <= {"div", "b", "small", "p", "table", "thead", "tbody", "tr", "th", "td", "code", "i"}
        assert any(text[:150] in word for word in words)


def test_hints_name_what_a_model_will_struggle_with():
    def hints(made):
        return asker(made)("model_view", target="", strict=False)["hints"]

    found = " ".join(hints(make("def f(anything, mapping: dict, api_key: str): ...")))
    for expected in (
        "no description",
        "No type for `anything`",
        "Strict mode: parameter 'mapping'",
        "`api_key`, which",
    ):
        assert expected in found

    @tool
    def clear(city: Annotated[str, "A city"]):
        """The weather."""

    assert hints(clear) == []


def test_each_providers_json_is_what_export_gives():
    made = make("def f(a: int, key: str, b: str = 'x'):\n    'Does f.'", InjectedArg("key", "k"))
    ask = asker(made)
    first = ask("model_view", target="", strict=False)
    assert 30 < first["tokens"] < 90
    for target in first["targets"]:
        for strict in {False, target in first["strictTargets"]}:
            assert [json.loads(ask("model_view", target=target, strict=strict)["json"])] == made.export(target, strict)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("text", 'say "hi" \\ é', 'say "hi" \\ é'),
        ("text", "", ""),
        ("expression", "[limit, 2]", [5, 2]),
        ("expression", "x", "followed"),
        ("factory", "lambda: 7", 7),
        ("env", "COLOUR", "teal-blue"),
        ("secret", "teal-blue", "teal-blue"),
        ("default", "", "own"),
    ],
)
def test_the_code_that_a_card_shows_makes_the_same_edit(monkeypatch, kind, text, expected):
    monkeypatch.setenv("COLOUR", "teal-blue")
    monkeypatch.setenv("F_X", "teal-blue")

    def notebook():
        return {"mine": make("def f(x='own'): return x", InjectedArg("x", "before")), "limit": 5, "x": "followed"}

    edited = notebook()
    injecting.inject(edited["mine"], "x", kind, text, edited)
    code = injecting.lasting_code(edited["mine"], edited)["code"]
    restarted = notebook()
    exec(code, restarted)
    for namespace in (edited, restarted):
        assert (namespace["mine"].call(), namespace["mine"].parameters["properties"]) == (expected, {})
    assert kind != "secret" or text not in code


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("expression", "north", 'for plain text, choose "Text"'),
        ("expression", "1 +", "SyntaxError"),
        ("secret", " ", "Type where"),
        ("env", "not a name", "name of an environment variable"),
        ("factory", "3", "takes a function"),
        ("default", "", "needs a value"),
    ],
)
def test_a_bad_edit_changes_nothing(kind, text, message):
    made = make("def f(x): return x", InjectedArg("x", "before"))
    with pytest.raises(ToolError, match=message):
        injecting.inject(made, "x", kind, text, {})
    assert made.call() == "before"


def test_trying_gives_pictures_and_the_authors_advice():
    plot = make("from matplotlib.figure import Figure\ndef plot(): return Figure()")
    assert asker(plot)("invoke", arguments="{}")["images"][0].startswith("data:image/png;base64,iVBOR")
    outcome = asker(make("def f(db): ...", InjectedArg("db", noDefaults=True)))("invoke", arguments="{}")
    assert outcome["code"] == "MISSING_INJECTED" and "'db'" in outcome["advice"] and "db" not in outcome["text"]


def test_a_guards_question_goes_to_the_card_and_its_approval_covers_that_call_alone():
    class Note(BaseModel):
        text: str

    class Guarded(Tool):
        name, description, input_model = "guarded", "Asks first.", Note

        def approval_reason(self, input):
            return "It is a delicate matter."

        def run(self, input):
            return input.text

    ask = asker(Guarded())
    stopped = ask("invoke", arguments='{"text": "a"}')
    assert stopped["code"] == "DENIED" and "delicate" in stopped["text"]
    assert ask("invoke", arguments='{"text": "b"}', approved=[stopped["question"]])["code"] == "DENIED"
    assert ask("invoke", arguments='{"text": "a"}', approved=[stopped["question"]])["text"] == "a"


def test_the_action_family_is_checked_through_helpers_and_imports_of_other_cells():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "notebook_tools")
    shell.run_cell("from shutil import rmtree as wipe\ndef tidy(path):\n    wipe(path)")
    direct = shell.run_cell_magic("tool", "--action read", "def direct(path: str):\n    wipe(path)")
    indirect = shell.run_cell_magic("tool", "--action read", "def indirect(path: str):\n    tidy(path)")
    undeclared = shell.run_cell_magic("tool", "", "def undeclared(path: str):\n    tidy(path)")
    harmless = shell.run_cell_magic("tool", "--action read", "def harmless(path: str):\n    return path")
    assert "deletes on line 3" in asker(direct)("card")["warnings"][0]
    assert "deletes in `tidy`" in asker(indirect)("card")["warnings"][0]
    assert "`write_or_delete`. In `tidy`" in asker(undeclared)("card")["suggestion"]
    assert (asker(harmless)("card")["warnings"], asker(harmless)("card")["suggestion"]) == ([], "")


def test_a_subclass_has_a_card():
    class Query(BaseModel):
        text: str

    class Search(Tool):
        name, description, input_model = "search", "Searches.", Query

        def run(self, input):
            return input.text.upper()

    ask = asker(Search())
    assert "class Search" in ask("source")["source"]
    assert ask("invoke", arguments='{"text": "a"}')["text"] == "A"
    assert not ask("card")["editable"]


class Pricer:
    def quote(self, n: int):
        """A price."""
        return n * 2

    __call__ = quote


def double(n: int, by: int = 2):
    return n * by


def published(edited):
    make("def stored(n: int, by: int = 2): return n * by").publish()
    stored = Registry.open()["stored"]
    return stored.updateNonLlmKwargs([InjectedArg("by")]) if edited else stored


@pytest.mark.parametrize(
    ("maker", "status"),
    [
        (lambda: C3Method.createFromObjAndMethodName(Pricer(), "quote"), "draft"),
        (lambda: tool("two-times")(lambda n: n * 2), "draft"),
        (lambda: tool("partial")(functools.partial(double, by=2)), "draft"),
        (lambda: tool("cached")(functools.cache(double)), "draft"),
        (lambda: tool("callable")(Pricer()), "draft"),
        (lambda: Tool("loose", "", {"type": "object", "properties": {"n": True}}, double), "draft"),
        (lambda: make("async def later(n: int): return n * 2"), "draft"),
        (lambda: make("def apart(n: int): return n * 2", actionRequirement="isolated"), "draft"),
        (lambda: published(edited=False), "published"),
        (lambda: published(edited=True), "changed"),
    ],
)
def test_every_kind_of_tool_has_a_card_that_runs_it(maker, status):
    made = maker()
    ask = asker(made)
    assert ask("card")["status"] == status
    assert '"n"' in ask("model_view", target="anthropic", strict=False)["json"]
    assert bool(ask("source")["diff"]) == (status == "changed")
    assert not ask("card")["editable"] or ask("cell", purpose="edit")["code"].count("def ") == 1
    assert ask("invoke", arguments='{"n": 21}')["text"] == "42"


@pytest.mark.parametrize(
    ("line", "edits", "expected"),
    [
        ("--action read  # mine", [("a", "expression", "1 + 1")], "--action read --inject a=(1 + 1)  # mine"),
        ("--inject a=1 --secret a --hide b", [("a",), ("b", "env", "B")], "--env b=B"),
        ("--inject=a=1 --description 'a b'", [("a", "caller", "")], "--description 'a b' --supplied a"),
        ("", [("a", "expression", "1"), ("a",), ("day", "text", "2030-01-02")], "--inject day=date(2030, 1, 2)"),
        ("--inject a=1", [("a",), ("a", "expression", "1")], None),
    ],
)
def test_the_line_to_keep_takes_the_cell_to_the_cards_state(line, edits, expected):
    shell, body = InteractiveShell(), "import datetime\ndef f(a=0, b=0, day: datetime.date | None = None): ..."
    shell.run_line_magic("load_ext", "notebook_tools")
    made = shell.run_cell_magic("tool", line, body)
    for name, *source in edits:
        injecting.inject(made, name, *source, shell.user_ns) if source else injecting.reveal(made, name)
    assert bool(injecting.unsaved_edits(made)) == bool(expected)
    if expected:
        assert injecting.lasting_code(made, shell.user_ns)["code"] == f"%%tool {expected}"
        before = repr(made.nonLlmKwargs)
        shell.run_cell_magic("tool", expected, body)
        assert (injecting.unsaved_edits(made), repr(made.nonLlmKwargs)) == ({}, before)
