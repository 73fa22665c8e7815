import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_tools import Tool, ToolError, tool
from notebook_tools.workers.environments import Environment, EnvironmentBuildError, build, remove
from notebook_tools.workers.interpreters import THIS_PYTHON, find_interpreter
from notebook_tools.workers.runtime_names import environment_for
from tests.packages.support import wheel
from tests.workers.support import made, need_python


def output(python, code):
    return subprocess.run([python, "-c", code], capture_output=True, text=True, check=True).stdout.strip()


def test_what_each_kind_of_name_means(tmp_path):
    (tmp_path / "tools.toml").write_text(
        '[pip]\npackages = ["pypdf==4.3.1"]\n[runtimes.old]\npython = "3.11"\nrequirements = ["numpy<2"]\n'
        "[runtimes.py-mine_312]\n"
    )
    own = ["pandas==2.2.3"]
    assert environment_for("isolated", tmp_path, own) is None
    assert environment_for("old", tmp_path, own) == Environment("3.11", ("numpy<2",))
    assert environment_for("py-mine_312", tmp_path, own) == Environment()
    assert environment_for("py-llm_312", tmp_path, own) == Environment("3.12", ("pypdf==4.3.1",), inferred=tuple(own))
    assert environment_for("py-a_b-c_313", tmp_path).python == "3.13"
    with pytest.raises(ToolError, match=r"no runtime 'odl'. Did you mean 'old'\?.* old, py-mine_312, isolated"):
        environment_for("odl", tmp_path)
    with pytest.raises(ToolError, match=r"Python 3.9, but tools need 3.11"):
        environment_for("py-llm_39", tmp_path)


@pytest.mark.parametrize("name", ["gpu", "", "py-llm"])
def test_an_unknown_runtime_is_refused_in_every_style(name):
    class Ping(Tool):
        name = "ping"

        def run(self, input): ...

    Ping.actionRequirement = name
    for make in (
        lambda: made("def f(): ...", "f", name),
        lambda: tool("f", actionRequirement=name)(lambda: 1),
        lambda: Tool("f", executor=lambda: 1, actionRequirement=name),
        Ping,
    ):
        with pytest.raises(ToolError, match="The known ones are isolated"):
            make()


def test_a_package_that_is_installed_from_a_folder_is_not_sought_on_an_index(tmp_path, monkeypatch):
    info = tmp_path / "ntprivate-0.1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ntprivate\nVersion: 0.1\n")
    (info / "direct_url.json").write_text(json.dumps({"url": tmp_path.as_uri(), "dir_info": {"editable": True}}))
    monkeypatch.syspath_prepend(tmp_path)
    assert environment_for("py-llm_312", tmp_path, ["ntprivate==0.1", "pytest==1"]).inferred == ("pytest==1",)


def test_an_environment_is_named_by_its_content():
    folder = Environment("3.12", ("a==1", "b==2")).folder
    assert folder == Environment("3.12", ("b==2", "a==1"), inferred=("A==9", "guessed")).folder
    assert Environment().folder == Environment(THIS_PYTHON, ("notebook-agent-tools",)).folder
    others = [
        Environment("3.13", ("a==1", "b==2")),
        Environment("3.12", ("a==1", "b==3")),
        Environment("3.12", ("a==1", "b==2"), inferred=("c==1",)),
        Environment("3.12", ("a==1", "b==2"), owner="someone"),
    ]
    assert len({folder, *(other.folder for other in others)}) == 5


def test_it_is_built_once_whoever_asks_at_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    for name, version in [("ntchosen", "1.0"), ("ntchosen", "2.0"), ("ntseen", "3.0")]:
        wheel(tmp_path, name, version)
    environment = Environment(None, ("ntchosen==1.0",), "racing", ("ntchosen==2.0", "ntseen==3.0", "ntguessed"))
    environment.folder.mkdir(parents=True)
    (environment.folder / "left by a build that was killed").touch()
    with ThreadPoolExecutor(4) as threads:
        (python,) = set(threads.map(build, [environment] * 4))
    progress = capsys.readouterr().err
    assert progress.count("Building an environment") == 1 and "ntchosen==1.0, ntseen==3.0." in progress
    assert output(python, "import ntchosen, ntseen; print(ntchosen.VERSION, ntseen.VERSION)") == "1.0 3.0"
    assert not (environment.folder / "left by a build that was killed").exists()
    assert build(environment) == python and capsys.readouterr().err == ""
    remove("racing")
    assert not environment.folder.exists()


@pytest.mark.parametrize(
    ("environment", "reason"),
    [
        (Environment(None, ("pydantic==1.10.2",)), r"(?s)Correct its requirements.*pydantic==1.10.2.*unsatisfiable"),
        (Environment("3.99"), "Python 3.99 is not installed"),
        (Environment("3.8"), "needs Python 3.11 or later"),
    ],
)
def test_a_failed_build_says_why_and_leaves_nothing(environment, reason):
    with pytest.raises(EnvironmentBuildError, match=reason):
        build(environment)
    assert not environment.folder.exists()


def test_a_requirement_is_never_an_option():
    with pytest.raises(EnvironmentBuildError, match="is not a requirement"):
        build(Environment(None, ("--target=elsewhere",)))


def test_a_password_in_a_requirement_is_not_shown():
    shown = str(Environment(None, ("a @ https://me:hunter2hunter2@example.invalid/a.whl",)))
    assert "hunter2hunter2" not in shown and "example.invalid/a.whl" in shown


def test_an_interpreter_of_pyenv_is_found_behind_a_shim_that_fails(tmp_path, monkeypatch):
    other = "3.13" if THIS_PYTHON == "3.12" else "3.12"
    need_python(other)
    real = find_interpreter(other)
    for folder in ("shims", f"versions/{other}.0/bin"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / f"versions/{other}.0/bin/python{other}").symlink_to(real)
    (tmp_path / f"shims/python{other}").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / f"shims/python{other}").chmod(0o755)
    for name, value in {"PYENV_ROOT": tmp_path, "HOME": tmp_path, "PATH": tmp_path / "shims"}.items():
        monkeypatch.setenv(name, str(value))
    assert os.path.samefile(find_interpreter(other), real)
    assert str(find_interpreter(THIS_PYTHON)) == sys.executable


def test_a_projects_uv_settings_say_where_packages_are_and_change_no_pin(tmp_path):
    (tmp_path / "wheels").mkdir()
    for version in ("1.0", "2.0"):
        wheel(tmp_path / "wheels", "ntpinned", version)
    settings = 'find-links = ["wheels"]\noverride-dependencies = ["ntpinned==2.0"]'
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "p"\nversion = "1"\n[tool.uv]\n{settings}\n')
    assert output(build(Environment(None, ("ntpinned==1.0",))), "import ntpinned; print(ntpinned.VERSION)") == "1.0"
