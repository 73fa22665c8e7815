"""From a registry to an environment: `sync`, requirements and a Dockerfile."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from notebook_tools.cli import main
from notebook_tools.store.entry import Entry, SavedValue
from notebook_tools.store.registry_file import editing
from tests.server.servers import eventually, over_http
from tests.server.team import Client

MODEL = """
import duckdb, pandas as pd
from sklearn.ensemble import RandomForestRegressor
from notebook_tools import tool

flats = pd.read_csv("flats.csv")
forest = RandomForestRegressor(5).fit(flats[["rooms"]].values, flats["rent"])

@tool(action="read")
def rent(rooms: int) -> float:
    return float(forest.predict([[rooms]])[0]) + duckdb.sql("select 0").fetchall()[0][0] * len(pd.read_csv("extra.csv"))

print(rent(2))
rent.publish(freeze=["forest"])
"""


def store(root, *needs, **fields):
    with editing(root) as file:
        for requirements in needs:
            name = f"t{len(file.entries)}"
            source = f"import ntabsent\ndef {name}(): ..."
            file.put(Entry(name, source=source, requirements=requirements, parameters="{}", **fields))


def test_a_missing_package_names_the_command(tmp_path, capsys):
    store(tmp_path, ("ntabsent==1.0",))
    assert main(["call", "t0"]) == 1 and "notebook-tools sync" in capsys.readouterr().out
    assert main(["sync", "--check"]) == 1 and "ntabsent==1.0" in capsys.readouterr().err


def test_one_version_is_chosen_and_a_guess_is_never_installed(tmp_path, capsys):
    store(tmp_path, ("A_b==1.2", "c==2.0+cpu", "guessed"), ("a-b==1.10", "d==3.0"))
    store(tmp_path, ("d==2.0",), saved=(SavedValue("m", "0" * 24 + ".pickle", needs=("d==2.0",)),))
    store(tmp_path, ("elsewhere==1",), runtime="py-x_312")
    assert main(["export", "--to", "requirements"]) == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[1:] == ["a-b==1.10", "c==2.0", "d==2.0"] and "needs guessed" in printed.err


def test_sync_says_that_a_saved_value_is_missing(tmp_path, capsys):
    store(tmp_path, (), saved=(SavedValue("model", "0" * 24 + ".pickle"),), notebook="fit.ipynb")
    assert main(["sync"]) == 1 and re.search(r"holds `model`, is missing.*fit.ipynb", capsys.readouterr().err)


@pytest.fixture
def project(tmp_path):
    """One with a saved model, data and things that are nobody's business. Its `answer` is what the author got."""
    root = tmp_path / "project"
    root.mkdir()
    files = {
        "flats.csv": "rooms,rent\n1,500\n2,800\n3,1300\n",
        "extra.csv": "a\n1\n",
        "fit.py": MODEL,
        "tools.toml": "",
    }
    for name, text in {**files, ".env": "KEY=plum-orchard-71", "diary.txt": "private"}.items():
        (root / name).write_text(text)
    return root, float(subprocess.check_output([sys.executable, "fit.py"], cwd=root).split()[0])


def steps_of(root, capsys):
    assert main(["export", "--to", "dockerfile", "--registry", str(root)]) == 0
    lines = capsys.readouterr().out.replace("\\\n", "").splitlines()
    return [
        (line.split()[0], json.loads(line[line.index("[") :]) if "[" in line else line)
        for line in lines
        if line[0] != "#"
    ]


def test_a_dockerfile_is_pinned_and_copies_only_what_the_tools_need(project, capsys):
    steps = steps_of(project[0], capsys)
    copied = [words[0] for step, words in steps if step == "COPY"]
    assert [re.sub(r"/.*", "/", name) for name in copied] == [
        ".notebook-tools/",
        "tools.toml",
        "extra.csv",
        "tools.data/",
    ]
    _, _, _, _, *pins = next(words for step, words in steps if step == "RUN")
    assert all("==" in pin for pin in pins) and {"scipy", "mcp", "duckdb"} <= {pin.partition("==")[0] for pin in pins}
    assert ("USER", "USER 10001") in steps and "healthz" in dict(steps)["HEALTHCHECK"][-1]


def answer_of(folder, environment, *options, env=None):
    with over_http(folder, *options, command=[environment / "bin/notebook-tools", "serve"], env=env) as server:
        client = Client(server.url, (env or {}).get("NOTEBOOK_TOOLS_TOKEN"))
        eventually(client.is_ready, 170)
        return client.post("rent", rooms=2).json()["result"]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_steps_of_a_dockerfile_work_in_a_clean_environment(project, tmp_path, capsys):
    (root, answer), image, environment = project, tmp_path / "image", tmp_path / "python"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    for step, words in steps_of(root, capsys):
        if step == "COPY":
            target = image / words[1].replace("/tmp/", f"tmp/{os.path.basename(words[0])}")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / words[0], target)
        elif step == "RUN" and words[0] == "pip":
            subprocess.run(
                [environment / "bin/pip", *(w.replace("/tmp/", f"{image}/tmp/") for w in words[1:])], check=True
            )
    assert answer_of(image, environment, env={"NOTEBOOK_TOOLS_TOKEN": "a" * 20}) == answer


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_fresh_clone_goes_from_sync_to_an_answer(project, tmp_path, pytestconfig):
    (root, answer), clone, environment = project, tmp_path / "clone", tmp_path / "python"
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-C", root]
    for words in (["init"], ["add", "tools.toml", "extra.csv"], ["add", "-f", "tools.data"], ["commit", "-m", "Tools"]):
        subprocess.run([*git, *words], check=True)
    subprocess.run(["git", "clone", root, clone], check=True)
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", f"{pytestconfig.rootpath}[mcp]"], check=True)
    subprocess.run([environment / "bin/notebook-tools", "sync"], cwd=clone, check=True)
    assert answer_of(clone, environment) == answer
