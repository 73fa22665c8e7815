import asyncio
from pathlib import Path

import pytest

from tests.agents.provider import serving


@pytest.fixture(params=["run", "run_sync"])
def run(request):
    """Both ways to run an agent."""
    if request.param == "run":
        return lambda agent, *args, **kwargs: asyncio.run(agent.run(*args, **kwargs))
    return lambda agent, *args, **kwargs: agent.run_sync(*args, **kwargs)


@pytest.fixture(autouse=True)
def own_user_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture
def stored():
    """Gives the text of all the project's traces."""
    return lambda: "".join(file.read_text("utf-8") for file in Path(".notebook-tools/traces").glob("*.jsonl"))


@pytest.fixture
def provider(monkeypatch):
    with serving() as server:
        for name in ("OPENAI", "OLLAMA", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", server.url)
            monkeypatch.setenv(f"{name}_API_KEY", "key-of-the-test-server")
        yield server
