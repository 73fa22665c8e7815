"""Faults that users of other tool libraries have reported, as small inputs. Model-written and model-labelled."""

import asyncio
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from notebook_tools import InjectedArg, NativePy, ToolError

CASES = json.loads((Path(__file__).parent / "tool_cases.json").read_text(encoding="utf-8"))


def make(case):
    tool = NativePy.createFromPySrc(pySrc=case["src"], toolName=case["tool"])
    tool.updateNonLlmKwargs([InjectedArg(name=name, defaultValue=v) for name, v in case.get("inject", {}).items()])
    return tool, tool.parameters


def check(case, invoke):
    if case.get("refused"):
        with pytest.raises(ToolError):
            make(case)
        return
    tool, schema = make(case)
    Draft202012Validator.check_schema(schema)
    assert schema["additionalProperties"] is False
    assert (list(schema["properties"]), schema["required"]) == (case["visible"], case["required"])
    for name, text in case.get("describes", {}).items():
        assert text in schema["properties"][name]["description"]
    for text in case.get("absent", []):
        assert text not in json.dumps(schema, ensure_ascii=False) + tool.description
    for call in case.get("calls", []):
        result = invoke(tool, call["args"])
        assert result.ok != call.get("fails", False), result.text
        if "returns" in call:
            assert json.dumps(result.value) == json.dumps(call["returns"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
class TestCases:
    def test_without_a_loop(self, case):
        check(case, lambda tool, arguments: tool.invoke(arguments))

    def test_as_json_text_under_a_running_loop(self, case):
        async def cell():
            check(case, lambda tool, arguments: tool.invoke(json.dumps(arguments)))

        asyncio.run(cell())

    def test_awaited(self, case):
        check(case, lambda tool, arguments: asyncio.run(tool.ainvoke(arguments)))
