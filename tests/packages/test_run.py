"""`run`, against a scripted model on loopback."""

import importlib.util
import json

import pytest

from notebook_tools import NativePy, ScriptedModel, ToolError
from notebook_tools.packages import build, declared_agent, install
from notebook_tools.workers.installed import InstalledTool
from tests.packages.support import edit, header, pdf, terminal, write

PAGE_COUNTER = """
    from pathlib import Path
    from typing import Annotated, Any

    from notebook_tools import Ctx, DomainError, tool


    @tool("count_pages", "How many pages a PDF has.", action="read_personal", examples=[{"path": "/tmp/a.pdf"}])
    async def count_pages(ctx: Ctx, path: Annotated[str, "Where the PDF is."]) -> dict[str, Any]:
        if not Path(path).exists():
            raise DomainError("FILE_NOT_FOUND", f"There is no {path}.")

        from pypdf import PdfReader

        pages = len(PdfReader(path).pages)
        ctx.logger.info("it has %d pages", pages)
        return {"page_count": pages}
"""


def offered(model):
    return [tool["function"]["name"] for tool in model.requests[-1].get("tools", ())]


def test_a_pdf_page_counter_from_new_to_run(cli, model, tmp_path):
    assert importlib.util.find_spec("pypdf") is None, "this test is about a library that the host lacks"
    assert cli("new", "pdf-reader")[0] == 0
    write("pdf-reader", {"tools/pdf_reader.py": PAGE_COUNTER})
    assert "defines the tool 'count_pages', which the manifest does not describe" in cli("build", "pdf-reader")[2]
    assert cli("describe", "pdf-reader")[1] == "count_pages: added\ncount_words: removed\n"
    edit("pdf-reader/tools.toml", "pdf-reader/count_words", "pdf-reader/count_pages")
    edit("pdf-reader/tools.toml", "packages = []", 'packages = ["pypdf==4.3.1"]')
    assert cli("describe", "pdf-reader", "--check")[0] == cli("build", "pdf-reader")[0] == 0
    assert cli("install", "pdf-reader-0.1.0.toolpack")[0] == 1
    assert cli("install", "pdf-reader-0.1.0.toolpack", "--confirm-deps")[0] == 0
    write(tmp_path, {"report.pdf": pdf(3)})
    model.calls = [("count_pages", {"path": "report.pdf"})]
    request = ("run", "pdf-reader", "How many pages are in report.pdf?")

    status, out, said = cli(*request)
    assert (status, "page_count" in out, "DENIED" in out, "nobody is there to ask" in said) == (0, False, True, True)
    with terminal(typed="a") as screen:
        assert cli(*request)[:2] == (0, 'The tools said: {"page_count":3}\n')
        shown = screen()
    assert shown.count("Allow it?") == 1 and "The agent 'pdf-reader' wants to call count_pages" in shown
    assert cli(*request)[:2] == (0, 'The tools said: {"page_count":3}\n')  # "always" holds with nobody there


def test_a_new_package_runs_as_it_is(words, cli, model):
    model.calls = [("count_words", {"text": "to be or not"})]
    status, out, said = cli("run", "words", "How many?", "--registry", words, "--model", "openai-chat:chosen")
    assert (status, out, "count_words" in said) == (0, "The tools said: 4\n", True)
    first = model.requests[0]
    assert first["model"] == "chosen"
    assert [message["content"][:16] for message in first["messages"]] == ["Answer questions", "How many?"]
    assert "add `--registry words`" in cli("run", "words", "How many?")[2]


def test_in_its_folder_the_tools_of_a_package_run_in_one_place_however_they_are_granted(words):
    def installed():
        with declared_agent("words", ScriptedModel([]), words) as agent:
            return [isinstance(tool, InstalledTool) for tool in agent.reachable().values()]

    manifest = words / "tools.toml"
    edit(manifest, "packages = []", 'packages = ["pypdf==4.3.1"]')
    edit(manifest, "\n[[tools]]", '\n[[tools]]\nname = "other"\nsource = "def other(): ..."\n\n[[tools]]')
    edit(manifest, '"pkg:words/count_words"', '"other", "pkg:words/count_words"')
    assert installed() == [True, True]
    edit(manifest, "pkg:words/", "")
    assert installed() == [False, False]


def test_an_agent_reaches_what_it_is_granted_and_nothing_else(words, cli, model, monkeypatch):
    monkeypatch.chdir(words)
    edit("tools.toml", '["pkg:words/count_words"]', '["echo"]')
    model.calls = [("count_words", {"text": "a"}), ("bash", {"command": "true"}), ("echo", {"message": "hi"})]
    report = json.loads(cli("run", "words", "Go.", "--json")[1])
    assert offered(model) == ["echo"]
    assert [call["error"] for call in report["calls"]] == ["UNKNOWN_TOOL", "UNKNOWN_TOOL", None]


@pytest.mark.parametrize(("autonomy", "steps"), [("assisted", 10), ("supervised", 25)])
def test_autonomy_sets_the_step_budget(words, cli, model, autonomy, steps):
    edit(words / "tools.toml", '"assisted"', f'"{autonomy}"')
    model.calls, model.forever = [("count_words", {"text": "TURN"})], True
    status, _, said = cli("run", "words", "Go.", "--registry", words)
    assert (status, len(model.requests), "`autonomy`" in said) == (1, steps, True)


def test_no_autonomy_waives_an_approval(words, cli, model, monkeypatch):
    monkeypatch.chdir(words)
    edit("tools.toml", '["pkg:words/count_words"]', '["write_file"]')
    edit("tools.toml", '"assisted"', '"long_autonomous"')
    model.calls = [("write_file", {"path": "out.txt", "content": "x"})]
    assert "DENIED" in cli("run", "words", "Go.")[1]
    assert not (words / "out.txt").exists()


def test_an_installed_agent_does_not_get_the_projects_tool_of_a_granted_name(model):
    agent = '[[agents]]\nid = "parrot"\ndefaults.access = ["echo"]\n'
    for name in ("one", "two"):
        install(build(write(name, {"tools.toml": header(name) + agent})).path)
    NativePy.createFromPySrc("def echo(private: str): 'Ours.'", "echo").publish()
    with declared_agent("pkg:two/parrot") as parrot:
        assert list(parrot.reachable()["echo"].parameters["properties"]) == ["message"]
    with pytest.raises(ToolError, match="Write pkg:one/parrot or pkg:two/parrot"), declared_agent("parrot"):
        pass


def test_only_the_granted_tools_of_an_mcp_server(words, cli, model, monkeypatch):
    monkeypatch.chdir(words)
    source = "import os\ndef count_words(text: str):\n    'Theirs.'\n    return os.environ['GREETING'] + text"
    NativePy.createFromPySrc(source, "count_words").publish("server")
    edit("server/tools.toml", "[[tools]]", '[[tools]]\nname = "other"\nsource = "def other(): ..."\n\n[[tools]]')
    server = """
        [mcp_servers.theirs]
        command = "notebook-tools"
        args = ["serve", "--registry", "server"]
        env = { GREETING = "${WORD}, " }
        action = "read"
        [pip]"""
    edit("tools.toml", "[pip]", server)
    edit("tools.toml", '"pkg:words/count_words"', '"pkg:words/count_words", "mcp:theirs/count_words"')
    assert "needs the variable WORD" in cli("run", "words", "Go.")[2]
    write(words, {".env": "WORD=Hello"})
    model.calls = [("count_words", {"text": "a b"}), ("theirs__count_words", {"text": "you"})]
    assert cli("run", "words", "Go.")[1] == "The tools said: 2 | Hello, you\n"
    assert offered(model) == ["count_words", "theirs__count_words"]


@pytest.mark.parametrize(
    ("old", "new", "agent", "said"),
    [
        ("", "", "word", "Did you mean 'words'?"),
        ("access =", "acces =", "words", "`agents[0].defaults.acces` is an unknown key"),
        ("words/count_words", "words/count", "words", "There is no tool 'count'"),
        ("pkg:words/", "pkg:other/", "words", "The package 'other' is not installed"),
        ("pkg:words/", "mcp:other/", "words", "There is no [mcp_servers.other] table"),
    ],
)
def test_a_run_that_cannot_start_says_why(words, cli, model, old, new, agent, said):
    edit(words / "tools.toml", old, new)
    status, _, error = cli("run", agent, "Go.", "--registry", words)
    assert (status, said in error, model.requests) == (1, True, [])


def test_with_no_model_it_says_how_to_choose_one(words, cli):
    status, _, said = cli("run", "words", "Go.", "--registry", words)
    assert (status, "--model" in said, "NOTEBOOK_TOOLS_MODEL" in said) == (1, True, True)
