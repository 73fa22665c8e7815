"""One step of an agent (a model's turn and its call) under a scripted model, with each library's default settings.

Ours also stores a trace of every run. A run has one call and an answer, or ten calls and an answer.
"""

import asyncio
import json

from tests.benchmarks.harness import race

RUNS, ROUNDS = 20, 9


def functions(count):
    def make(name):
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        add.__name__ = add.__qualname__ = name
        return add

    return [make(f"add_{index}" if index else "add") for index in range(count)]


def numbers(turn):
    """Other ones in each turn, since a model that repeats itself is stopped."""
    return {"a": turn, "b": 3 - turn}


def ours(tools, calls):
    from notebook_tools import Agent, ScriptedModel, tool

    model = ScriptedModel([*([("add", numbers(turn))] for turn in range(calls)), "done"] * RUNS * (ROUNDS + 1))
    agent = Agent(name="bench", model=model, tools=[tool(function) for function in functions(tools)])

    def run():
        model.requests.clear()  # the other scripts keep no record
        done = agent.run_sync("Add the numbers.")
        return done.output, done.messages[-2]["content"]

    return run


def with_llm(tools, calls):
    import llm

    class Scripted(llm.Model):
        model_id, supports_tools = "scripted", True

        def execute(self, prompt, stream, response, conversation):
            self.turn += 1
            if self.turn <= calls:
                response.add_tool_call(llm.ToolCall("add", numbers(self.turn)))
                yield ""
            else:
                self.result = prompt.tool_results[-1].output
                yield "done"

    model, toolbox = Scripted(), [llm.Tool.function(function) for function in functions(tools)]

    def run():
        model.turn = 0
        return model.conversation().chain(
            "Add the numbers.", tools=toolbox, chain_limit=50
        ).text().strip(), model.result

    return run


def with_routekitai(tools, calls):
    from pydantic import BaseModel
    from routekitai.core.agent import Agent
    from routekitai.core.model import Model, ModelResponse, ToolCall
    from routekitai.core.tool import Tool

    class Numbers(BaseModel):
        a: int
        b: int

    class Add(Tool):
        async def run(self, input):
            return input.a + input.b

    state = {}

    class Scripted(Model):
        async def chat(self, messages, tools=None, **_):
            state["turn"] += 1
            if state["turn"] <= calls:
                call = ToolCall(id=f"call_{state['turn']}", name="add", arguments=numbers(state["turn"]))
                return ModelResponse(content="", tool_calls=[call])
            state["result"] = messages[-1].tool_result["result"]
            return ModelResponse(content="done")

    made = [Add(name=f.__name__, description=f.__doc__, input_model=Numbers) for f in functions(tools)]
    agent, loop = (
        Agent(name="bench", model=Scripted(), tools=made, policy={"max_iterations": 50}),
        asyncio.new_event_loop(),
    )

    def run():
        state["turn"] = 0
        return loop.run_until_complete(agent.run("Add the numbers.")).output.content, json.dumps(state["result"])

    return run


def with_pydantic_ai(tools, calls):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    async def scripted(messages, info):
        return ModelResponse(
            [ToolCallPart("add", numbers(len(messages))) if len(messages) < 2 * calls else TextPart("done")]
        )

    agent = Agent(FunctionModel(scripted), tools=functions(tools))

    def run():
        done = agent.run_sync("Add the numbers.")
        return done.output, str(done.all_messages()[-2].parts[0].content)

    return run


def rows():
    peers = {"llm": with_llm, "routekitai": with_routekitai, "pydantic-ai": with_pydantic_ai}
    for calls in (10, 1):
        for tools in (1, 200):
            yield race(
                f"Agent step, {tools} tool{'s' * (tools > 1)}, run of {calls + 1} steps",
                ours(tools, calls),
                {name: make(tools, calls) for name, make in peers.items()},
                check=lambda result: result == ("done", "3"),
                ratio=2,
                calls=RUNS if calls == 1 else RUNS // 4,
                per_call=calls + 1,
                rounds=ROUNDS,
            )
