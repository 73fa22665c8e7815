"""A real model, by choice: serve one that calls tools, and give its OpenAI-compatible address.

NOTEBOOK_TOOLS_TEST_ENDPOINT=http://127.0.0.1:11434/v1 NOTEBOOK_TOOLS_TEST_MODEL=NAME pytest -m slow tests/agents
"""

import json
import os

import pytest

from tests.kernels import kernel_in

KEY = "plum-orchard-71"
TOOL = '''%%tool --inject stock --env api_key=WAREHOUSE_KEY --action read
def units_in_stock(item: str, stock: dict, api_key: str) -> str:
    """Get the number of units of an item that are in stock.

    Args:
        item: The name of the item.
    """
    return f"{stock[item.lower().rstrip('s')]} units in stock (checked with key {api_key})"
'''
RUN = """
import httpx2, json
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from notebook_tools import Agent

sent = []
async def keep(request):
    sent.append(request.content.decode())

client = httpx2.AsyncClient(event_hooks={{"request": [keep]}}, timeout=900)
provider = OpenAIProvider(base_url={endpoint!r}, api_key="unused", http_client=client)
model = OpenAIChatModel({name!r}, provider=provider, settings={{"temperature": 0, "max_tokens": 200}})
run = await Agent("clerk", model, ["units_in_stock"], max_steps=4).run("How many hammers are in stock?")
"""


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_real_model_calls_a_notebooks_tool_and_answers_from_its_result(tmp_path, monkeypatch, stored):
    endpoint = os.environ.get("NOTEBOOK_TOOLS_TEST_ENDPOINT") or pytest.skip("set NOTEBOOK_TOOLS_TEST_ENDPOINT")
    monkeypatch.setenv("WAREHOUSE_KEY", KEY)
    with kernel_in(tmp_path) as kernel:
        kernel.client.timeout = 1800
        kernel.run("%load_ext notebook_tools\nstock = {'hammer': 4173, 'nail': 12}")
        kernel.run(TOOL)
        kernel.run(RUN.format(endpoint=endpoint, name=os.environ.get("NOTEBOOK_TOOLS_TEST_MODEL", "local")))
        output, calls, sent = json.loads(kernel.run("print(json.dumps([run.output, run.calls, sent]))"))
    print(calls, output)
    assert [name for name, _ in calls] == ["units_in_stock"] and "4173" in output.replace(",", "")
    assert list(json.loads(sent[0])["tools"][0]["function"]["parameters"]["properties"]) == ["item"]
    assert "4173" not in sent[0] and "checked with key ***" in sent[-1]
    assert KEY not in "".join(sent) + stored()
