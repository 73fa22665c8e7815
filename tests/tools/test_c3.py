import functools
from contextlib import suppress
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from notebook_tools import C3Method, ToolError, Toolset, c3

Api = c3.GenaiCore.Tool


class Till:
    rate = 2

    def __init__(self):
        self.total = 0

    @staticmethod
    def price(net: float) -> float:
        """Price with tax.

        :param net: Before tax.
        """
        return net * 1.5

    @classmethod
    def convert(cls, amount: int):
        return amount * cls.rate

    def ring(self, amount: int):
        self.total += amount

    @functools.cache  # noqa: B019
    def opening(self):
        return 9

    async def balance(self):
        return self.total

    @property
    def broken(self):
        raise AssertionError("a property was evaluated")

    def _private(self): ...


def test_static_class_and_instance_methods():
    price = C3Method.createFromMethodName(type=Till, methodName="price")
    assert price.description == "Price with tax."
    assert price.parameters["properties"] == {"net": {"type": "number", "description": "Before tax."}}
    assert price.call(net=2) == 3
    assert C3Method.createFromMethodName(Till, "convert").invoke({"amount": 2}).value == 4
    till = Till()
    C3Method.createFromObjAndMethodName(obj=till, methodName="ring").call(amount=3)
    assert till.total == 3


@pytest.mark.parametrize(
    ("owner", "name", "words"),
    [
        (Till, "ring", "createFromObjAndMethodName"),
        (Till, "prize", "Did you mean 'price'"),
        (Till(), "ring", "a class"),
    ],
)
def test_a_wrong_method_names_the_fix(owner, name, words):
    with pytest.raises(ToolError, match=words):
        C3Method.createFromMethodName(owner, name)


def test_the_tools_of_an_object_share_its_state():
    tools = Toolset.from_object(Till())
    assert [tool.name for tool in tools] == ["price", "convert", "ring", "opening", "balance"]
    tools.invoke("ring", {"amount": 4})
    assert tools["balance"].call() == 4


def test_a_model_gives_only_its_own_methods():
    class Cart(BaseModel):
        def size(self):
            return 0

    assert [tool.name for tool in Toolset.from_object(Cart())] == ["size"]


def test_sets_files_and_frames_can_be_injected():
    class Checks:
        @staticmethod
        def known(suffix: str, words: set, file: c3.File, frame: pd.DataFrame):
            return file.readString() + suffix in words and len(frame)

    file = c3.File(url="notes/word")
    file.writeString("hé")
    hidden = [Api.InjectedArg(name="words", defaultValue={"héllo"}), Api.InjectedArg(name="file", defaultValue=file)]
    spec = Api.C3Method.Spec(nonLlmKwargs=[*hidden, Api.InjectedArg(name="frame", noDefaults=True)])
    known = Api.C3Method.createFromMethodName(type=Checks, methodName="known", spec=spec)
    assert known.invoke({"suffix": "llo"}, {"frame": pd.DataFrame({"a": [1]})}).value == 1
    assert c3.File(url=file.path.as_uri()) == file


DECLARATION = """
/** Garden sums. */
@db(index=["id"])
entity type Garden extends Base mixes Named schema name "GRDN" {
    owner: string  // a field
    /**
     * Area of a bed.
     * @param width Across,
     *   in metres
     * @param length Along
     * @return Square metres
     */
    area: function(width: !float, length: !float): !float py
    plant: member function(
        when: datetime,
        seeds: ![string],
        depth: int = 2,
        notes: map<string, json>
    ): [string] py-server
    load: function(file: !File)
}
"""


class GardenImpl:
    @staticmethod
    def area(length, width):
        return width * length

    def plant(self, seeds, when, depth, notes=None):
        return [*seeds, when and when.year, depth]

    def load(cls, file):
        return cls.__name__


def test_a_declaration_gives_the_types_and_descriptions():
    assert c3.declare(DECLARATION, GardenImpl) is c3.Garden
    area = C3Method.createFromMethodName(type=c3.Garden, methodName="area")
    assert area.description == "Area of a bed."
    assert area.parameters["properties"] == {
        "width": {"type": "number", "description": "Across, in metres"},
        "length": {"type": "number", "description": "Along"},
    }
    assert area.definition.output_schema == {"type": "number", "description": "Square metres"}
    assert area.updateNonLlmKwargs([Api.InjectedArg(name="length", defaultValue=5.0)]).call(width=3.0) == 15.0
    plant = C3Method.createFromObjAndMethodName(obj=c3.Garden(), methodName="plant")
    assert plant.parameters["required"] == ["seeds"]
    assert plant.invoke({"seeds": ["pea"]}).value == ["pea", None, 2]
    assert plant.call(seeds=[], when=datetime(2030, 1, 1), depth=3) == [2030, 3]
    assert not plant.invoke({"seeds": [1]}).ok
    assert C3Method.createFromMethodName(c3.Garden, "load").definition.blockers
    assert c3.Garden.load(file=None) == "Garden"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("width: !float", "width !float", "Line 13: expected ':'"),
        ("width: !float", "width: !flaot", "Line 13: .*Did you mean 'float'"),
        ("area: function", "area: funtion", "Line 13: expected 'function'"),
        ("area: function", "size: function", "Line 13: GardenImpl.size is not a method"),
        ("area: function", "area: member function", "Line 13: area is a member function"),
        ("member function", "function", "Line 14: GardenImpl.plant takes an object"),
        ("depth: int = 2,", "", "Line 14: GardenImpl.plant needs 'depth'"),
        ("depth: int = 2,", "depth: int, shade: int,", "Line 14: .* no keyword parameter 'shade'"),
        ("@param length", "@param lenght", "Line 13: the comment has @param lenght"),
        ("load:", "area:", "Line 20: 'area' is declared twice"),
        ("     */", "", "Line 6: this comment is never closed"),
        ("\n}", "", "Line 20: expected a member's name or '}', but found the end"),
        ("type Garden", "type File", "Line 4: c3.File is built in"),
    ],
)
def test_a_mismatch_or_syntax_error_names_its_line(old, new, words):
    with pytest.raises(ToolError, match=words):
        c3.declare(DECLARATION.replace(old, new), GardenImpl)


def test_a_declaration_saved_on_windows_reads_the_same():
    declared = c3.declare("\ufeff" + DECLARATION.replace("\n", "\r\n"), GardenImpl)
    assert declared.area.__doc__ == c3.declare(DECLARATION, GardenImpl).area.__doc__


pieces = st.sampled_from(
    [*"{}()[]<>!:,=@\"'/*\n", "function", "member", "self", "cls", "class", "json", "set<json>", "1"]
)


@given(
    st.lists(st.tuples(st.integers(0, len(DECLARATION)), st.integers(0, 12), pieces | st.text(max_size=3)), max_size=3)
)
def test_a_damaged_declaration_raises_only_our_errors(edits):
    text = DECLARATION
    for at, cut, piece in edits:
        text = text[:at] + piece + text[at + cut :]
    with suppress(ToolError):
        assert issubclass(c3.declare(text, GardenImpl), GardenImpl)
