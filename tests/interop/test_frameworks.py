"""Each framework's own agent, on its test model, calls exported tools."""

import asyncio
import json
import sys

import pytest

from notebook_tools import ApprovalGate, PolicyHooks, ToolError
from tests.interop.samples import CASES, KEY, shop, tool_of


class LangChain:
    target = "langchain"

    def run(self, tools, calls, approve=None):
        """What the model was told of each call. `approve` is the answer to a request for approval, which must come."""
        from langchain.agents import create_agent
        from langchain_core.language_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.types import Command

        class Model(GenericFakeChatModel):
            def bind_tools(self, tools, **_):
                return self

        listed = [{"id": f"c{n}", "name": name, "args": arguments} for n, (name, arguments) in enumerate(calls)]
        model = Model(messages=iter([AIMessage("", tool_calls=listed), AIMessage("Done.")]))
        agent, config = create_agent(model, tools, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
        state = self.step(agent, {"messages": [("user", "Go.")]}, config)
        assert ("__interrupt__" in state) == (approve is not None)
        if approve is not None:
            assert state["__interrupt__"][0].value["action_requests"][0]["args"] == calls[0][1]
            decision = {"type": "approve" if approve else "reject"}
            state = self.step(agent, Command(resume={"decisions": [decision]}), config)
        return [message.content for message in state["messages"] if message.type == "tool"]

    def step(self, agent, given, config):
        return agent.invoke(given, config)

    def schema(self, native):
        return native.args_schema


class AsyncLangChain(LangChain):
    def step(self, agent, given, config):
        return asyncio.run(agent.ainvoke(given, config))


class PydanticAI:
    target = "pydantic-ai"

    def run(self, tools, calls, approve=None):
        from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        def model(messages, info):
            parts = [ToolCallPart(name, arguments, f"c{n}") for n, (name, arguments) in enumerate(calls)]
            return ModelResponse(parts if len(messages) == 1 else [TextPart("Done.")])

        agent = Agent(FunctionModel(model), tools=tools, output_type=[str, DeferredToolRequests])
        result = asyncio.run(agent.run("Go."))
        assert isinstance(result.output, DeferredToolRequests) == (approve is not None)
        if approve is not None:
            answers = DeferredToolResults(approvals={"c0": approve})
            result = asyncio.run(agent.run(message_history=result.all_messages(), deferred_tool_results=answers))
        return [part.content for part in sorted(result.all_messages()[-2].parts, key=lambda part: part.tool_call_id)]

    def schema(self, native):
        return native.tool_def.parameters_json_schema


class OpenAIAgents:
    target = "openai-agents"

    def run(self, tools, calls, approve=None):
        from agents import Agent, Runner, set_tracing_disabled
        from agents.testing import ScriptedModel, assistant_message, function_call

        set_tracing_disabled(True)
        listed = [function_call(name, arguments, call_id=f"c{n}") for n, (name, arguments) in enumerate(calls)]
        agent = Agent("shop", model=ScriptedModel([listed, [assistant_message("Done.")]]), tools=tools)
        result = asyncio.run(Runner.run(agent, "Go."))
        assert bool(result.interruptions) == (approve is not None)
        if approve is not None:
            state = result.to_state()
            (state.approve if approve else state.reject)(result.interruptions[0])
            result = asyncio.run(Runner.run(agent, state))
        return [item["output"] for item in result.to_input_list() if item.get("type") == "function_call_output"]

    def schema(self, native):
        return native.params_json_schema


@pytest.fixture(params=[LangChain, AsyncLangChain, PydanticAI, OpenAIAgents])
def framework(request):
    return request.param()


@pytest.mark.parametrize("strict", [False, True])
def test_validation_and_hidden_arguments_hold(framework, strict):
    tools, done = shop()
    natives = tools.export(framework.target, strict, injected={"user": "ada"})
    calls = [
        ("price", {"item": "tea", "count": "2"}),
        ("price", {"item": "unicorn"}),
        ("price", {"item": "rum", "api_key": "mine"}),
        ("whoami", {}),
        ("photo", {}),
    ]
    *texts, photo = framework.run(natives, calls)
    assert [text.split(":")[0] for text in texts] == ["6 EUR", "NOT_SOLD", "INVALID_ARGUMENTS", "ada"]
    assert len(photo) == 2 and "image/png" in str(photo[1])
    assert sorted(done) == [("price", "tea"), ("price", "unicorn")]
    assert KEY not in str(texts) + repr(natives)
    assert framework.schema(natives[0])["required"] == (["item", "count"] if strict else ["item"])


@pytest.mark.parametrize("approve", [True, False])
def test_a_sensitive_call_waits_for_the_frameworks_approval(framework, approve):
    tools, done = shop()
    (text,) = framework.run(tools.export(framework.target), [("cancel", {"order": 4})], approve)
    assert (text == "cancelled") == approve
    assert done == [("cancel", 4)] * approve


def test_a_gate_takes_the_place_of_the_frameworks_approval(framework):
    tools, done = shop()
    hooks = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: arguments["order"] == 2))
    framework.run(tools.export(framework.target, hooks=hooks), [("cancel", {"order": 1}), ("cancel", {"order": 2})])
    assert done == [("cancel", 2)]


def test_a_tool_that_turns_sensitive_after_the_export_does_not_run_unasked(framework):
    tools, done = shop()
    natives = tools.export(framework.target)
    tools["price"].action = "send_external"
    assert framework.run(natives, [("price", {"item": "tea"})])[0].startswith("DENIED")
    assert done == []


def test_parameters_may_have_the_names_that_frameworks_use(framework):
    names = ["self", "config", "run_manager", "callbacks", "context", "ctx", "title", "kwargs"]
    source = f"def odd({', '.join(f'{name}: int' for name in names)}):\n    return [{', '.join(names)}]"
    natives = tool_of({"src": source, "tool": "odd"}).export(framework.target)
    (text,) = framework.run(natives, [("odd", {name: n for n, name in enumerate(names)})])
    assert json.loads(text) == list(range(len(names)))


def test_langchain_passes_every_parameter_on_to_a_provider():
    from langchain_core.utils.function_calling import convert_to_openai_tool

    for made in map(tool_of, CASES):
        sent = convert_to_openai_tool(made.export("langchain")[0])["function"]
        assert list(sent["parameters"]["properties"]) == list(made.parameters["properties"])


def test_outside_a_graph_langchain_has_nobody_to_ask():
    tools, done = shop()
    call = {"type": "tool_call", "id": "c", "name": "cancel", "args": {"order": 1}}
    message = tools["cancel"].export("langchain")[0].invoke(call)
    assert (message.status, message.content[:6], done) == ("error", "DENIED", [])


def test_openai_agents_without_its_approval_step_runs_nothing_sensitive():
    tools, done = shop()
    (native,) = tools["cancel"].export("openai-agents")
    native.needs_approval = False
    assert OpenAIAgents().run([native], [("cancel", {"order": 1})])[0].startswith("DENIED") and done == []


def test_a_missing_framework_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents", None)
    with pytest.raises(ToolError, match='pip install "openai-agents"'):
        shop()[0].export("openai-agents")
