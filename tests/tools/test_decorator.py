import asyncio
import inspect
import logging
from typing import Annotated
from unittest.mock import Mock

import pytest

from notebook_tools import Ctx, DomainError, InjectedArg, NativePy, ToolError, tool
from notebook_tools.core.context import Caller, calling_as
from notebook_tools.tools import catalogue


@pytest.fixture
def count_lines():
    @tool("count-lines", "Count the lines of a note.", action="read_personal", examples=[{"note": "a\nb"}])
    async def count_lines(ctx: Ctx, note: Annotated[str, "The note."], skip_blank: bool = False) -> dict:
        if not note:
            raise DomainError("EMPTY", "The note is empty.")
        ctx.logger.info("read %d characters", len(note))
        return {"lines": len(note.splitlines()), "bare": ctx.llm is None and ctx.tools is None}

    return count_lines


def test_name_description_action_and_examples(count_lines):
    assert isinstance(count_lines, NativePy)
    assert catalogue.find("count-lines") is count_lines
    assert (count_lines.description, count_lines.action) == ("Count the lines of a note.", "read_personal")
    assert count_lines.examples == [{"note": "a\nb"}]
    assert (list(count_lines.parameters["properties"]), count_lines.parameters["required"]) == (
        ["note", "skip_blank"],
        ["note"],
    )


def test_the_context_is_bare_and_logs_under_the_agents_name(count_lines, caplog):
    with caplog.at_level(logging.INFO), calling_as(Caller("reader")):
        assert count_lines.invoke({"note": "a\nb"}).value == {"lines": 2, "bare": True}
    assert caplog.record_tuples == [("notebook_tools.reader", logging.INFO, "read 3 characters")]
    assert not count_lines.invoke({"note": "a", "ctx": {}}).ok


def test_a_domain_error_reaches_the_model_with_its_code(count_lines):
    error = count_lines.invoke({"note": ""}).error
    assert (error.code, error.message) == ("EMPTY", "The note is empty.")


def test_it_still_works_as_the_function_did(count_lines):
    for args, kwargs in [(["a"], {}), ([Ctx(), "a"], {}), ([Mock(), "a"], {}), ([], {"note": "a", "ctx": Ctx()})]:
        assert asyncio.run(count_lines(*args, **kwargs))["lines"] == 1
    assert count_lines.__name__ == "count_lines"
    assert list(inspect.signature(count_lines).parameters) == ["ctx", "note", "skip_blank"]

    @tool
    def join(first: int, /, *rest, sep="-", **named):
        """Join things."""
        return sep.join(map(str, (first, *rest, *named)))

    assert (join("a", 2, sep="+", k=1), join.__doc__) == ("a+2+k", "Join things.")
    with pytest.raises(TypeError, match="first"):
        join()


def test_tools_made_by_a_function_are_distinct():
    def make(n):
        @tool
        def get():
            return n

        return get

    assert [made.call() for made in (make(1), make(2))] == [1, 2]


def test_running_a_module_again_updates_the_same_tool():
    module = {}
    exec("from notebook_tools import tool\n@tool\ndef f(a, b=1): return a + b", module)
    first = module["f"].updateNonLlmKwargs([InjectedArg("b", 10)])
    exec("@tool\ndef f(a, b=1): return a * b", module)
    assert module["f"] is first
    assert first.invoke({"a": 2}).value == 20


def test_options_can_be_set_afterwards(count_lines):
    count_lines.description = "Other words."
    assert count_lines.definition.description == "Other words."
    for option, value in (("timeout", -1), ("name", "other")):
        with pytest.raises(ToolError, match=option):
            setattr(count_lines, option, value)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tool(lambda: 1), "1 to 64"),
        (lambda: tool(timout=3), "Did you mean 'timeout'"),
        (lambda: tool("f", examples=[{"n": 1, "m": 2}])(lambda n: n), "example 1 does not fit"),
        (lambda: tool("f", initFunction="absent")(lambda: 1), "initFunction 'absent'"),
        (lambda: tool(dict), "goes on a function"),
        (lambda: exec("class A:\n  @tool\n  def f(self): ..."), "Toolset.from_object"),
    ],
)
def test_mistakes_name_their_fix(make, words):
    with pytest.raises(ToolError, match=words):
        make()
