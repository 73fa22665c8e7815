import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from notebook_tools.cli import COMMANDS, main
from notebook_tools.cli.lab import lab_arguments
from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import RegistryFile, editing
from tests.publishing.every_style import ANSWERS, FORMAT_1


@pytest.fixture
def cli(capfd, tmp_path):
    """Runs a command in a copy of a project, and gives its status, stdout and stderr."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    return lambda *arguments: (main(arguments), *capfd.readouterr())


def add(name, source):
    with editing() as file:
        file.put(
            Entry(
                name,
                source=source,
                parameters='{"type": "object", "properties": {}, "required": [], "additionalProperties": false}',
            )
        )


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_documented(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: notebook-tools {command}")
    assert f"| `{command}" in (Path(__file__).parents[2] / "docs" / "cli.md").read_text(encoding="utf-8")


def test_list(cli):
    status, text, _ = cli("list")
    assert (status, [line.split()[0] for line in text.splitlines()]) == (0, ["NAME", *ANSWERS])
    weather = json.loads(cli("list", "--json")[1])[2]
    assert (weather["name"], weather["action"], weather["notebook"]) == ("weather", "send_external", "shop.ipynb")


def test_show(cli):
    text = cli("show", "weather")[1]
    assert "headers: environment variable WEATHER_HEADERS (as dict)" in text
    assert "async def forecast(" in text
    assert json.loads(cli("show", "weather", "--json")[1])["parameters"]["required"] == ["city"]


def test_call(cli, monkeypatch):
    assert cli("call", "price", '{"net": 8}') == (0, "10.0\n", "")
    assert cli("call", "in-stock", "--inject", "user=zoë", '{"item": "pen"}')[1] == '["zoë",7]\n'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO('\ufeff{"text": "é"}\r\n'.encode())))
    assert cli("call", "echoes", "-")[1] == "éé\n"

    status, text, _ = cli("call", "price", '{"net": "x"}', "--json")
    assert (status, json.loads(text)["error"]["code"]) == (1, "INVALID_ARGUMENTS")
    status, text, advice = cli("call", "in-stock", '{"item": "pen"}')
    assert (status, text.split(":")[0]) == (1, "MISSING_INJECTED")
    assert "'user'" in advice


def test_only_the_result_is_on_stdout():
    add(
        "noisy",
        "import atexit, os\nprint('loading')\ndef noisy():\n    print('python')\n"
        "    os.system('echo child')\n    atexit.register(print, 'leaving')\n    return 'é'\n",
    )
    command = [sys.executable, "-m", "notebook_tools", "call", "noisy"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (done.stdout, sorted(done.stderr.split())) == ("é\n", ["child", "leaving", "loading", "python"])


def test_listing_showing_and_exporting_run_no_code_and_import_no_pydantic(cli):
    add("trap", "raise SystemExit('ran')\ndef trap(): pass\n")
    script = """
import sys
from notebook_tools.cli import main
for command in ("list", "show trap", "show values", "export --to openai", "export --to python"):
    assert main(command.split()) == 0
assert not {"pydantic", "shop_units"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_export(cli):
    assert [tool["name"] for tool in json.loads(cli("export", "--to", "anthropic")[1])] == list(ANSWERS)
    assert cli("export", "price", "--to", "openai", "--strict", "-o", "out/price.json") == (0, "", "")
    (price,) = json.loads(Path("out/price.json").read_text())
    assert (price["function"]["name"], price["function"]["strict"]) == ("price", True)


def test_unpublish_is_all_or_nothing(cli):
    assert cli("unpublish", "price", "nothing")[0] == 1
    assert cli("unpublish", "price", "cents")[0] == 0
    assert set(ANSWERS) - set(RegistryFile.read().entries) == {"price", "cents"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("call prise", "Did you mean 'price'?"),
        ("show price --registry missing.toml", "no registry at"),
        ("export --to opnai", "The targets are: openai"),
        ("export --to langchain", "Registry.open().export('langchain')"),
        ("list --registry shop_units.py", "line 1: not valid TOML"),
        ("publish", "Name a notebook"),
        ("publish missing.ipynb", "No such file"),
        ("publish tools.toml", "is not a Jupyter notebook"),
    ],
)
def test_a_mistake_gets_one_short_message(cli, arguments, message):
    status, text, error = cli(*arguments.split())
    assert (status, text, error.count("\n")) == (1, "", 1)
    assert error.startswith("error: ") and message in error


def test_lab_opens_a_copy_of_the_quick_start_that_git_ignores(tmp_path):
    assert lab_arguments(["--port=1"], tmp_path) == ["--port=1"]

    for file in ("notebooks/01_quickstart.ipynb", "notebooks/data/sales.csv", "notebook_tools/cli/lab.py"):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Path(file).write_text("original")
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "."], check=True)
    copy = tmp_path / "playground" / "01_quickstart.ipynb"
    assert lab_arguments(["--port", "1"], tmp_path / "notebooks") == [
        f"--ServerApp.root_dir={tmp_path}",
        "--LabApp.default_url=/lab/tree/playground/01_quickstart.ipynb",
        "--port",
        "1",
    ]

    copy.write_text("edited")
    lab_arguments([], tmp_path)
    assert (copy.read_text(), Path("playground/data/sales.csv").read_text()) == ("edited", "original")
    assert subprocess.check_output(["git", "ls-files", "--others", "--modified", "--exclude-standard"]) == b""
    assert lab_arguments(["notebooks"], tmp_path) == ["notebooks"]
