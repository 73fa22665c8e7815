import shutil

import pytest

from notebook_tools.cli import main
from notebook_tools.packages import new
from tests.packages.support import chat_server


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """What a test installs is seen by no other."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(folder))
    return folder


@pytest.fixture
def cli(capfd):
    """The command, in this process. Gives its status, its stdout and its stderr."""

    def run(*arguments):
        capfd.readouterr()
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    return new(tmp_path_factory.mktemp("template") / "words")


@pytest.fixture
def words(template, tmp_path):
    """A folder as `new words` leaves it."""
    return shutil.copytree(template, tmp_path / "words")


@pytest.fixture
def model(monkeypatch):
    with chat_server() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("NOTEBOOK_TOOLS_MODEL", "openai-chat:scripted")
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        yield server
