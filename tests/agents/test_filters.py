"""A filter means the same to an agent, to `respond` and to `export`."""

import pytest

from notebook_tools import Agent, NativePy, PolicyHooks, ScriptedModel, ToolFilter, Toolset


@pytest.fixture
def tools():
    names = "read_row", "delete_row", "shop__drop"
    made = Toolset(NativePy.createFromPySrc(f"def {name}(): return 'ran'", name) for name in names)
    vars(made["shop__drop"])["qualified_name"] = "pkg:shop/drop"  # an installed tool, renamed by a clash
    return made


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (ToolFilter(denied_tools=["delete_*"]), ["read_row", "shop__drop"]),
        (ToolFilter(denied_tools="delete_row, read_row"), ["shop__drop"]),
        (ToolFilter(["*_row"], ["delete_???"]), ["read_row"]),
        (ToolFilter(denied_tools=["drop"]), ["read_row", "delete_row"]),
        (ToolFilter(denied_tools=["pkg:shop/*"]), ["read_row", "delete_row"]),
        (ToolFilter(["pkg:shop/drop"]), ["shop__drop"]),
        (ToolFilter(denied_tools=["of_another_agent"]), ["read_row", "delete_row", "shop__drop"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_way_in_shows_and_runs_the_same_tools(tools, rule, left):
    hooks = PolicyHooks(rule)
    assert [shown["name"] for shown in tools.export("anthropic", hooks=hooks)] == left
    blocks = [{"type": "tool_use", "id": each.name, "name": each.name, "input": {}} for each in tools]
    answers = tools.respond(blocks, hooks)[0]["content"]
    assert [answer["tool_use_id"] for answer in answers if answer["content"] == "ran"] == left
    model = ScriptedModel([[(each.name, {}) for each in tools], "Done."])
    messages = Agent(model=model, tools=tools, hooks=hooks).run_sync("Go.").messages
    assert [shown["name"] for shown in model.requests[0]["tools"]] == left
    assert [message["name"] for message in messages if message["content"] == "ran"] == left


@pytest.mark.parametrize("slip", ["delete_rows", "DELETE_ROW", "delete-row"])
def test_a_slip_in_a_denied_name_is_pointed_out(tools, slip):
    with pytest.warns(UserWarning, match="Did you mean 'delete_row'"):
        Agent(tools=tools, tool_filter=ToolFilter(denied_tools=[slip]))
