"""Tools in built environments, under another Python and with packages that this process lacks."""

import importlib.util
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
from dateutil.relativedelta import relativedelta

from notebook_tools import InjectedArg, Registry, ToolError, c3
from tests.packages.support import wheel
from tests.workers.support import made, need_python

MULTIPLIER = '''
from typing_extensions import Annotated

def multiplier(
    a: Annotated[int, "First number"],
    b: Annotated[int, "Second number"]
) -> int:
    """Return the product of two numbers."""
    return a * b
'''
VERSIONS = '''
import sys
from typing import Annotated
import onlythere

def versions(least: Annotated[str, f"At most {onlythere.VERSION}"], tags: set = frozenset()):
    """Say what is running."""
    return [*sys.version_info[:2], onlythere.VERSION, sorted(tags)]
'''


def test_a_tool_written_for_c3_runs_on_python_312(project):
    create = c3.GenaiCore.Tool.NativePy.createFromPySrc
    multiplier = create(pySrc=MULTIPLIER, toolName="multiplier", actionRequirement="py-llm_312")
    assert multiplier.parameters["properties"]["a"] == {"type": "integer", "description": "First number"}
    assert multiplier.call(a=6, b=7) == 42

    source = (
        "import sys\ndef subtract(a: int, b: int) -> int:\n    assert sys.version_info[:2] == (3, 12)\n    return a - b"
    )
    subtract = create(pySrc=source, toolName="subtract", actionRequirement="py-llm_312")
    subtract = subtract.updateNonLlmKwargs([c3.GenaiCore.Tool.InjectedArg(name="b", defaultValue=10)])
    assert list(subtract.parameters["properties"]) == ["a"]
    assert (subtract.call(a=5), subtract.call(a=5, b=3)) == (-5, 2)


def test_the_worker_has_our_package_and_none_of_its_neighbours(project):
    source = "from importlib.util import find_spec\ndef has(name: str): return find_spec(name) is not None"
    has = made(source, "has", "newer")
    assert [has(name) for name in ("notebook_tools", "onlythere", "pytest", "pandas", "tests")] == [1, 1, 0, 0, 0]


def test_a_tool_with_packages_of_its_runtime_is_made_published_and_called(project):
    assert importlib.util.find_spec("onlythere") is None
    versions = made(VERSIONS, "versions", "py-llm_312", nonLlmKwargs=[InjectedArg("tags", {2, 1})])
    assert versions.parameters["properties"] == {"least": {"type": "string", "description": "At most 1.0"}}
    versions.publish()
    published = Registry.open()["versions"]
    assert published.parameters == versions.parameters
    assert published.call(least="") == versions.call(least="") == [3, 12, "1.0", [1, 2]]
    published.updateNonLlmKwargs([InjectedArg("least", "0")]).publish()
    assert Registry.open()["versions"].invoke().value == [3, 12, "1.0", [1, 2]]
    assert "onlythere" not in sys.modules


def test_syntax_that_only_the_runtime_reads(project):
    first = made("type Items = list[int]\ndef first[T](items: Items): return items[0]", "first", "newer")
    assert first.publish().call(items=["4"]) == 4
    with pytest.raises(ToolError, match=r"(?s)SyntaxError.*line 2"):
        made("\ndef broken(:", "broken", "newer")


def test_a_missing_package_is_not_guessed_at_and_the_error_says_where_to_add_it(project):
    with pytest.raises(ToolError, match=r"no module 'ntabsent'. Add its package to `packages` under \[pip\]"):
        made("import ntabsent\ndef f(): ...", "f", "py-llm_312")


def test_an_edit_of_the_runtime_takes_effect(project):
    late = made("def late():\n    import ntlate\n    return ntlate.VERSION", "late", "newer")
    with pytest.raises(ModuleNotFoundError, match=r"under \[runtimes.newer\]"):
        late()
    (project / "tools.toml").write_text(f'[runtimes.newer]\nrequirements = ["{wheel(project, "ntlate", "2.0")}"]\n')
    assert late() == "2.0"


@pytest.mark.parametrize("version", [pytest.param("3.12", marks=pytest.mark.slow), "3.13"])
def test_values_cross_between_versions(project, version):
    need_python(version)
    source = """
        from dataclasses import dataclass
        @dataclass
        class Box:
            content: object
        def box(content): return Box(content)
    """
    box = made(source, "box", f"py-llm_{version.replace('.', '')}", nonLlmKwargs=[InjectedArg("content", None)])
    content = [{1}, Path("a"), date(2024, 2, 29), Decimal("1.10"), c3.File(url="a"), box()]
    assert box(content=content).content == content
    if version != "{}.{}".format(*sys.version_info):
        with pytest.raises(ToolError, match=r"injected 'content' \(function\) cannot be sent"):
            box(content=lambda: 1)


def test_the_package_of_an_injected_value_is_one_of_the_tools_own(project):
    source, hidden = "def years(term): return term.years", [InjectedArg("term", relativedelta(months=24))]
    assert made(source, "years", "py-llm_312", nonLlmKwargs=hidden)() == 2
    with pytest.raises(ToolError, match=r"no module 'dateutil'.*\[runtimes.newer\]"):
        made(source, "years", "newer", nonLlmKwargs=hidden)()


@pytest.mark.slow
def test_a_frame_goes_to_another_python_and_back(project):
    hidden = [InjectedArg("data_frame", noDefaults=True)]
    head = made("def head(n: int, data_frame): return data_frame.head(n)", "head", "py-llm_312", nonLlmKwargs=hidden)
    frame = pd.DataFrame({"region": ["north", "south"], "amount": [1.5, None]})
    assert head.call(n=2, data_frame=frame).equals(frame)
    assert head.invoke({"n": 1}, {"data_frame": frame}).text == "region,amount\nnorth,1.5"
