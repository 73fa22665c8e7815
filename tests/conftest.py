"""Fixtures for all tests. No test sees the checkout as its project, the user's own state, or another test's drafts."""

import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from notebook_tools import act_as
from notebook_tools.tools import catalogue

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=3_000)
settings.load_profile("quick")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored


@pytest.fixture(scope="session", autouse=True)
def isolated_user(tmp_path_factory):
    """Kernels and commands come from this environment, and keep their files in a scratch folder."""
    home = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOTEBOOK_TOOLS_HOME", str(home / "notebook-tools"))
        patch.setenv("IPYTHONDIR", str(home / "ipython"))
        patch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
        patch.setenv("UV_PYTHON_DOWNLOADS", "never")
        patch.setenv("MPLBACKEND", "agg")
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or every subprocess compiles its imports again
        patch.delenv("NOTEBOOK_TOOLS_MODEL", raising=False)
        yield home


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    act_as(None)
    for name in catalogue.drafts():
        catalogue.discard(name)
