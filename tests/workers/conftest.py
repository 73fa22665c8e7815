import pytest

from tests.packages.support import wheel
from tests.workers.support import need_python


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Declares a library that the tests' own environment lacks. All tests share the one environment that has it."""
    need_python("3.12")
    requirement = wheel(tmp_path_factory.mktemp("wheels"), "onlythere", "1.0")
    return (
        f'format = 1\n[pip]\npackages = ["{requirement}"]\n'
        f'[runtimes.newer]\npython = "3.12"\nrequirements = ["{requirement}"]\n'
    )


@pytest.fixture
def project(tmp_path, manifest):
    (tmp_path / "tools.toml").write_text(manifest)
    return tmp_path
