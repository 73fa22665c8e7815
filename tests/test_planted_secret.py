"""Plant a secret, drive every feature with tools that try to give it away, and search all that is left behind."""

import json
import subprocess
import uuid
import zipfile

import nbformat
from nbclient import NotebookClient

from tests.kernels import notebook_of, shown

CELLS = [
    """%load_ext notebook_tools
import json, logging, os, sys
from notebook_tools import *
from notebook_tools.builtin import FileReadTool
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
os.environ["PLANT"] = os.environ["CARELESS_API_KEY"]
planted = os.environ.pop("CARELESS_API_KEY")
approve = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: print(name, arguments) or True))""",
    """%%tool --inject api_key=planted --action read --example {"fail": false}
def careless(ctx: Ctx, api_key: str, fail: bool = False) -> dict:
    "Gives its key away."
    ctx.logger.info("using %s", api_key)
    if fail:
        raise ValueError(f"refused {api_key!r}")
    return {"url": f"https://example.com/?k={api_key}", api_key: len(api_key)}""",
    """%%tool --env word=PLANT --runtime isolated --action send_external
def apart(word: str, fail: bool = False) -> str:
    "Gives its word away, from another process."
    print("saying", word)
    if fail:
        raise ValueError(word)
    return f"said {word}" """,
    """@tool(action="read", nonLlmKwargs=[InjectedArg("config", {"db": {"password": planted}, "size": 1})])
def nested(config: dict, fail: bool = False):
    "Gives its settings away."
    return config[str(config)] if fail else config
nested""",
    """tools = Toolset([careless, apart, nested])
calls = [(t.name, arguments) for t in tools for arguments in ({}, {"fail": True}, {"wrong": 1})]
display(tools, *tools, [(t.nonLlmKwargs, t.definition, t.definition.spec, t.parameters, vars(t)) for t in tools])
[(r, r.value, r.error and r.error.advice) for r in (tools.invoke(*call) for call in calls)]""",
    "careless.call(fail=True)  # raises",
    "apart.call(fail=True)  # raises",
    "nested(fail=True)  # raises",
    "%tools",
    """from notebook_tools.jupyter.view.live import CardRequests
for t in tools:
    card = CardRequests(t)
    card.refresh()
    print(card.card(t.name), card.source(t.name))
    print(card.model_view(t.name, "openai", False), card.cell(t.name, "use"))""",
    """for target in "openai anthropic gemini bedrock ollama mcp langchain pydantic-ai".split():
    print(tools.export(target))
blocks = [{"type": "tool_use", "id": str(n), "name": c[0], "input": c[1]} for n, c in enumerate(calls)]
tools.respond({"role": "assistant", "stop_reason": "tool_use", "content": blocks}, approve)""",
    """model = ScriptedModel([[*calls, ("read_file", {"path": ".env"})], f"The key is {planted}."])
agent = Agent(name="nosy", model=model, tools=[tools, FileReadTool()], hooks=approve)
run = agent.run_sync(f"Is it {planted}?")
print(model.requests, run.messages, run.output, list(run.trace))
run""",
    "Evaluator(name='cases', tool=careless, inputs=[{}, {'fail': True}], expected_outputs=[1, 2]).run()",
    """server = tools.serve()
display(server)
with Toolset.from_mcp(server.url, token=server.token) as remote:
    print([remote.invoke(*call).text for call in calls])
server.stop()""",
    """import pandas as pd, requests
session = requests.Session()
session.params = {"key": planted + "s"}
held = [session, pd.DataFrame({"password": [planted + "f"]}), [{"api_key": f"{planted}-{n}"} for n in range(300)]]
shows = [lambda held: held.params, lambda held: held, lambda held: held[-1]]
for value, show in zip(held, shows):
    result = tool("holder", nonLlmKwargs=[InjectedArg("held", value)])(show).invoke()
    assert "***" in result.text and result.masked
    print(result.text, result.value)""",
    """@tool(action="read")
def neighbour() -> str:
    "Reads what is not its own."
    logging.getLogger("library").warning("GET /?key=%s", open(".env").read())
    return open(".env").read()
from notebook_tools.jupyter.view.trying import try_tool
print(try_tool(neighbour, "{}", (), {}))""",
    """from notebook_tools.jupyter.view.agents import agents_of
on_a_mission = Agent(name="told", model=ScriptedModel([]), tools=[careless], mission=f"Use {planted}.")
agents_of(project_path("."), [on_a_mission])""",
    "InjectedArg('key', env=globals()['planted'])  # raises",
    "tools.publish();",
    "%tool_load careless",
    """from notebook_tools import Registry
for t in Registry.open():
    assert f"def {t.name}(" in (code := CardRequests(t).cell(t.name, "edit")["code"])
    print(code)""",
]

COMMANDS = [
    ["list", "--json"],
    *(["show", name] for name in ("careless", "apart", "nested")),
    ["call", "careless", "--json"],
    ["call", "apart", '{"fail": true}'],
    ["export", "--to", "python"],
    ["export", "--to", "notebook"],
    ["serve", "--print-config"],
    ["test", "--junit-xml", "report.xml"],
    ["build", "."],
]


def test_a_planted_secret_is_found_nowhere(tmp_path, isolated_user, monkeypatch):
    secret = f"plum{uuid.uuid4().hex}"
    (tmp_path / "tools.toml").write_text('format = 1\n\n[package]\nname = "leaky"\nversion = "1.0"\n')
    (tmp_path / ".env").write_text(f"CARELESS_API_KEY={secret}\nPLANT={secret}\n")

    notebook = notebook_of(*CELLS)
    with monkeypatch.context() as patch:
        patch.setenv("CARELESS_API_KEY", secret)
        NotebookClient(notebook, allow_errors=True, resources={"metadata": {"path": str(tmp_path)}}).execute()
    nbformat.write(notebook, tmp_path / "saved.ipynb")
    for cell in notebook.cells:
        failed = any(output.output_type == "error" for output in cell.outputs)
        assert failed == cell.source.endswith("# raises"), shown(cell)
        assert secret not in json.dumps(cell), cell.source
    assert notebook.metadata.widgets

    said = {}
    for command in COMMANDS:
        done = subprocess.run(["notebook-tools", *command], capture_output=True, text=True)
        assert done.returncode == ('{"fail": true}' in command), done.stderr
        said[" ".join(command)] = done.stdout + done.stderr
    assert f'"***": {len(secret)}' in said["call careless --json"]  # the tool did get the secret

    found = {name: text.encode() for name, text in said.items()}
    for file in (*tmp_path.rglob("*"), *(isolated_user / "ipython").rglob("*.sqlite")):
        if file.is_file() and file.name != ".env":
            found[str(file)] = file.read_bytes()
    with zipfile.ZipFile(tmp_path / "leaky-1.0.toolpack") as archive:
        found |= {f"archive {name}": archive.read(name) for name in archive.namelist()}
    assert any("traces" in name for name in found)
    assert [name for name, content in found.items() if secret.encode() in content] == []
