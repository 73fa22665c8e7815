"""Which values follow their source and which are saved, and what becomes of saved ones afterwards."""

import json
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import nbformat
import pytest

from notebook_tools import Registry, ToolError
from notebook_tools.publishing.refusals import PublishError
from notebook_tools.publishing.slicing.notebook import Notebook
from notebook_tools.store.registry_file import RegistryFile
from tests.kernels import kernel_in, notebook_of, shown
from tests.publishing.shells import run, shell_here, start

READ = 'import numpy as np, pandas as pd\ndf = pd.read_csv("sales.csv")'
TOTAL = '@tool\ndef total() -> int:\n    "Total."\n    return int(df.amount.sum())'
UNSEEDED = "weights = np.random.default_rng().random(len(df))"
WEIGHED = '@tool(action="read")\ndef weighed() -> float:\n    "Weighed."\n    return round(weights @ df.amount, 9)'


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "sales.csv").write_text("amount\n10\n20\n")
    with shell_here() as here:
        start(here)
        yield here


def publish(shell, name, **options):
    shell.user_ns[name].publish(**options)
    return RegistryFile.read().entries[name]


def saved(entry):
    return sorted(name for each in entry.saved for name in each.name.split(", "))


def command(*arguments, cwd=None):
    done = subprocess.run(["notebook-tools", *map(str, arguments)], cwd=cwd, capture_output=True, text=True, input="")
    return done.returncode, done.stdout + done.stderr


def answer(name):
    return Registry.open()[name].call()


def test_a_tool_follows_its_csv(shell, tmp_path):
    run(shell, READ, "df = df[df.amount < 100]", TOTAL)
    assert saved(publish(shell, "total")) == []
    (tmp_path / "sales.csv").write_text("amount\n1\n2\n999\n")
    assert command("call", "total") == (0, "3\n")


@pytest.mark.long
def test_slow_embeddings_are_saved_with_their_frame_and_never_meet_a_newer_one(shell, tmp_path):
    embed = (
        "import time\ndef embed(amounts):\n    end = time.process_time() + 4.5\n"
        "    while time.process_time() < end:\n        pass\n    return np.array([[each, 1.0] for each in amounts])"
    )
    nearest = '@tool\ndef nearest() -> list:\n    "Both."\n    return [df.amount.tolist(), vectors[:, 0].tolist()]'
    run(shell, "%load_ext notebook_tools", READ, embed, "vectors = embed(df.amount)", nearest)
    assert saved(publish(shell, "nearest")) == ["df", "vectors"]
    assert "sales.csv has changed" not in command("show", "nearest")[1]
    (tmp_path / "sales.csv").write_text("amount\n7\n")
    assert answer("nearest") == [[10, 20], [10, 20]]
    assert "sales.csv has changed" in command("show", "nearest")[1]


def test_a_source_that_has_changed_is_the_author_s_choice(shell, tmp_path):
    run(shell, READ, TOTAL)
    (tmp_path / "sales.csv").write_text("amount\n1\n2\n")
    with pytest.raises(PublishError) as refusal:
        publish(shell, "total")
    assert 'total.publish(freeze=["df"])' in str(refusal.value)
    assert 'total.publish(recompute=["df"])' in str(refusal.value)
    assert (saved(publish(shell, "total", freeze=["df"])), answer("total")) == (["df"], 30)
    assert (publish(shell, "total").version, answer("total")) == (1, 30)  # the choice is remembered
    assert (saved(publish(shell, "total", recompute=["df"])), answer("total")) == ([], 3)


def test_the_check_catches_a_slice_that_is_wrong(shell, monkeypatch):
    run(shell, "%load_ext notebook_tools", READ, "df.loc[0, 'amount'] = 1", TOTAL)
    flow = Notebook.flow

    def without_the_change(notebook, **options):
        notebook.statements = [each for each in notebook.statements if "df.loc" not in each.text]
        return flow(notebook, **options)

    monkeypatch.setattr(Notebook, "flow", without_the_change)
    assert (saved(publish(shell, "total", verify=False)), answer("total")) == ([], 30)
    assert (saved(publish(shell, "total")), answer("total")) == (["df"], 21)


def test_an_answer_that_differs_is_refused_though_all_values_are_the_same(shell):
    run(shell, "import colorsys")
    run(shell, '@tool(action="read")\ndef third() -> float:\n    "A third."\n    return colorsys.ONE_THIRD')
    with pytest.MonkeyPatch.context() as patch:  # no cell shows this
        patch.setattr("colorsys.ONE_THIRD", 0.3)
        run(shell, "third.call()")
        with pytest.raises(ToolError, match=r"notebook: +0\.3\n.*0\.333"):
            publish(shell, "third")


def test_tools_share_their_set_up_in_the_file_and_their_objects_when_loaded(shell, tmp_path):
    add = '@tool\ndef add(n: int) -> None:\n    "Add."\n    df.loc[len(df)] = n'
    run(shell, READ, TOTAL, add)
    entries = [publish(shell, name) for name in ("total", "add")]
    assert (tmp_path / "tools.toml").read_text().count("read_csv") == 1
    assert all("read_csv" in entry.source for entry in entries)
    registry = Registry.open()
    registry["add"].call(n=5)
    assert registry["total"].call() == 35


def test_publishing_one_tool_never_changes_another_s_answers(shell, capsys):
    run(shell, READ, TOTAL)
    publish(shell, "total")
    run(shell, "df = df[df.amount > 10]", TOTAL.replace("def total", "def large"))
    publish(shell, "large")
    assert "total" in capsys.readouterr().out.rpartition("Note")[2]
    for order in (("total", "large"), ("large", "total")):
        registry = Registry.open()
        assert {name: registry[name].call() for name in order} == {"total": 30, "large": 20}


def test_two_tools_over_one_factory_share_its_value(shell):
    run(
        shell,
        "def make_cart():\n    return []\ncart = InjectedArg('cart', factory=make_cart)",
        '@tool(nonLlmKwargs=[cart])\ndef add(item: str, cart) -> None:\n    "Add."\n    cart.append(item)',
        '@tool(nonLlmKwargs=[cart])\ndef show(cart) -> list:\n    "Show."\n    return cart',
        "add.call(item='trial')\nassert show.call() == ['trial']",
        "Toolset([add, show]).publish()",
    )
    registry = Registry.open()
    registry["add"].call(item="tea")
    assert registry["show"].call() == ["tea"]


def test_a_saved_value_that_is_missing_or_altered_is_named_and_never_loaded(shell, tmp_path):
    run(shell, READ, UNSEEDED, WEIGHED)
    file = tmp_path / "tools.data" / publish(shell, "weighed").saved[-1].file
    assert answer("weighed") == shell.user_ns["weighed"].call()
    content = file.read_bytes()
    file.write_bytes(content[:-2] + b"0.")
    assert all(file.name in command(*arguments)[1] for arguments in (["call", "weighed"], ["show", "weighed"]))
    file.unlink()
    assert all(file.name in command(*arguments)[1] for arguments in (["call", "weighed"], ["serve"]))
    publish(shell, "weighed")
    assert file.read_bytes() == content


def test_unused_saved_values_stay_until_they_are_pruned(shell, tmp_path):
    run(shell, READ, UNSEEDED, WEIGHED)
    old = {each.file for each in publish(shell, "weighed").saved}
    run(shell, UNSEEDED)
    new = {each.file for each in publish(shell, "weighed").saved}
    kept = lambda: {file.name for file in (tmp_path / "tools.data").iterdir()} - {".gitignore"}  # noqa: E731
    assert kept() == old | new != new
    assert command("prune")[0] == 0
    assert kept() == new
    assert answer("weighed") == shell.user_ns["weighed"].call()


def test_saved_values_go_into_a_package_an_export_and_a_loaded_cell(shell, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NOTEBOOK_TOOLS_HOME", str(tmp_path_factory.mktemp("home")))
    run(shell, READ, UNSEEDED, WEIGHED)
    publish(shell, "weighed")
    expected, elsewhere = shell.user_ns["weighed"].call(), tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "pyproject.toml").touch()
    with open("tools.toml", "a") as file:
        file.write('\n[package]\nname = "shop"\nversion = "1.0"\n')
    status, said = command("build", "-o", elsewhere / "shop.toolpack")
    assert status == 0 and "tools.data/" in said, said
    status, said = command("install", "shop.toolpack", "--confirm-deps", cwd=elsewhere)
    assert status == 0 and "cannot be reviewed" in said, said
    assert json.loads(command("call", "weighed", cwd=elsewhere)[1]) == expected

    assert command("export", "--to", "python", "-o", "shop_tools.py")[0] == 0
    exported = subprocess.check_output([sys.executable, "-c", "import shop_tools; print(shop_tools.weighed.call())"])
    assert float(exported) == expected

    from notebook_tools.jupyter.notebook_files import cell_for

    start(shell)
    run(shell, "%load_ext notebook_tools", cell_for("weighed", tmp_path))
    assert shell.user_ns["weighed"].call() == expected
    assert publish(shell, "weighed").version == 1


@pytest.mark.long
def test_check_ignores_the_bytes_of_an_unseeded_value_and_notices_a_retrained_model(tmp_path):
    (tmp_path / "sales.csv").write_text("amount\n10\n20\n")
    (tmp_path / "model.json").write_text("2")
    scaled = '%%tool\ndef scaled() -> int:\n    "Scaled."\n    return model'
    load = 'import json\nmodel = json.load(open("model.json"))'
    cells = ["%load_ext notebook_tools\nfrom notebook_tools import tool", READ, UNSEEDED, WEIGHED, load, scaled]
    nbformat.write(notebook_of(*cells, "weighed.publish()\nscaled.publish()"), tmp_path / "shop.ipynb")
    assert command("publish", "shop.ipynb")[0] == 0
    before = {file: file.read_bytes() for file in [tmp_path / "tools.toml", *(tmp_path / "tools.data").iterdir()]}
    assert command("publish", "shop.ipynb", "--check")[0] == 0
    (tmp_path / "model.json").write_text("3")
    status, said = command("publish", "shop.ipynb", "--check")
    assert status == 1 and "scaled" in said and "model.json" in said, said
    assert "model.json has changed" in command("show", "scaled")[1]
    assert {
        file: file.read_bytes() for file in [tmp_path / "tools.toml", *(tmp_path / "tools.data").iterdir()]
    } == before


def test_two_registries_in_one_process_keep_their_own_helpers(tmp_path):
    script = (
        'import helpers\nfrom notebook_tools import tool\n@tool\ndef t() -> str:\n    "T."\n    return helpers.NAME\n'
    )
    for name in "ab":
        (tmp_path / name).mkdir()
        for file, text in {
            "pyproject.toml": "",
            "helpers.py": f"NAME = {name!r}",
            "s.py": script + "t.publish()",
        }.items():
            (tmp_path / name / file).write_text(text)
        subprocess.run([sys.executable, "s.py"], cwd=name, check=True, capture_output=True)
    assert [Registry.open(name)["t"].call() for name in "aba"] == list("aba")


def test_a_large_frame_is_checked_and_saved_without_a_copy(shell):
    rows = '@tool\ndef rows() -> int:\n    "Rows."\n    return len(df)'
    run(shell, READ, "df = pd.DataFrame(np.random.default_rng().random((1 << 21, 8)), copy=False)", rows)
    tracemalloc.start()
    entry = publish(shell, "rows")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert entry.saved[0].size > 128 << 20
    assert peak < 40 << 20


def test_an_interrupt_shows_progress_first_and_leaves_the_registry_as_it_was(tmp_path):
    (tmp_path / "sales.csv").write_text("amount\n10\n20\n")
    waits = "import os, time\ndef wait():\n    time.sleep(30 * os.path.exists('/' + FLAG))\n    return 1"
    with kernel_in(tmp_path) as kernel:
        kernel.run(f"from notebook_tools import tool\nFLAG = {str(tmp_path / 'slow')[1:]!r}\n{READ}\n{TOTAL}\n{waits}")
        kernel.run(f"total.publish()\n{UNSEEDED}\nweights = weights * 1\none = wait()\n{WEIGHED} + one")
        before = (tmp_path / "tools.toml").read_bytes()
        (tmp_path / "slow").touch()
        progress, handle = [], kernel.client.process_message

        def watch(message, *others):
            progress.append(message["content"].get("data", {}).get("text/plain", ""))
            if "one = wait" in progress[-1]:
                threading.Thread(target=kernel.interrupt).start()
            return handle(message, *others)

        kernel.client.process_message = watch
        began = time.monotonic()
        assert "KeyboardInterrupt" in shown(kernel.attempt("weighed.publish()"))
        assert time.monotonic() - began < 25
    assert (tmp_path / "tools.toml").read_bytes() == before
    assert not (tmp_path / "tools.data").exists()


@pytest.mark.long
def test_saved_values_reach_a_runtime_and_the_workers_of_a_cluster(tmp_path):
    (tmp_path / "sales.csv").write_text("amount\n10\n20\n")
    with kernel_in(tmp_path) as kernel:
        kernel.run(f"from notebook_tools import *\nfrom distributed import Client\n{READ}\n{UNSEEDED}\n{WEIGHED}")
        expected = kernel.run("print(weighed.call())")
        on_dask = (
            "with Client(n_workers=1, dashboard_address=None) as client:\n"
            "    print(Evaluator('e', weighed, [{}]).run(executor=client.get_executor()).cases[0].actual)"
        )
        assert expected in kernel.run(on_dask)
        kernel.run(WEIGHED.replace("action=", "actionRequirement='isolated', action="))
        assert kernel.run("print(weighed.call())") == expected
        assert "saved" in kernel.run("weighed.publish();")
    assert command("call", "weighed") == (0, expected)


def test_a_registry_of_format_2_opens_and_answers(tmp_path):
    """That folder was published once, and is never written again."""
    registry = Registry.open(Path(__file__).with_name("format_2"))
    assert registry["draw"].call(name="a") == [0.25, 3]
    registry["count"].call()
    assert registry["draw"].call(name="b") == [0.75, 4]
