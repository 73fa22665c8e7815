"""`install` and `uninstall`, with real environments and workers."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_tools import Agent, Gallery, ScriptedModel, ToolError, Toolset
from notebook_tools.packages import archive, build, describe, install, uninstall
from notebook_tools.packages.installing import Release
from notebook_tools.store.installed import installed_names, installed_package, installed_stamp
from notebook_tools.workers.installed import find_installed, prefixed_name
from tests.kernels import kernel_in
from tests.packages.support import COMMAND, edit, header, wheel, write

VERSION_TOOL = '''
    {}
    from notebook_tools import InjectedArg, tool


    @tool(action="read", nonLlmKwargs=[InjectedArg("key", env="ABACUS_KEY")])
    def version(key: str) -> str:
        """The version of the library."""
        import abacus

        return abacus.VERSION + " with a key of " + str(len(key))
'''


def repacked(path, change):
    """The archive with other files, and sums to match."""
    files = dict(archive.unpack(path)[0])
    change(files)
    path.write_bytes(archive.pack(files))
    return path


def in_manifest(old, new):
    return lambda files: files.update({"tools.toml": files["tools.toml"].replace(old.encode(), new.encode())})


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.suffix != ".lock")


def test_it_shows_what_a_package_brings_and_dependencies_need_a_yes(words, cli, home):
    server = '[mcp_servers.maps]\ncommand = "uvx"\nargs = ["maps", "a b"]\nenv = { KEY = "${MAPS_KEY}" }\n[pip]'
    edit(words / "tools.toml", "[pip]", server)
    edit(words / "tools.toml", "packages = []", 'packages = ["pypdf==4.3.1"]')
    edit(words / "tools.toml", 'description = ""', 'description = "\\u001b[2JWords"')
    status, out, said = cli("install", build(words).path)
    assert out == (
        "words 0.1.0\n  \\x1b[2JWords\n"
        "Tools:\n  count_words  read  Count the words of a text.\n"
        "Agents:\n  words (assisted)\n    reaches pkg:words/count_words\n"
        "MCP servers:\n  maps: KEY='${MAPS_KEY}' uvx maps 'a b'\n    is given your MAPS_KEY\n"
        "Dependencies:\n  pypdf==4.3.1\n"
    )
    assert (status, "--confirm-deps" in said) == (1, True)
    status, out, _ = cli("install", "words-0.1.0.toolpack", "--dry-run", "--confirm-deps", "--json")
    assert (status, json.loads(out)["dependencies"], json.loads(out)["installed"]) == (0, ["pypdf==4.3.1"], False)
    assert files_in(home) == []


def test_the_dependencies_of_runtimes_and_of_published_tools_need_it_too(words):
    path = build(words).path
    repacked(path, in_manifest('action = "read"', 'action = "read"\nrequirements = ["six==1.16.0"]'))
    assert Release.open(path).dependencies() == ["six==1.16.0"]
    repacked(path, in_manifest('action = "read"', 'action = "read"\nruntime = "geo"'))
    repacked(path, in_manifest("[pip]", '[runtimes.geo]\nrequirements = ["shapely"]\n[pip]'))
    with pytest.raises(ToolError, match="needs shapely"):
        install(path)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda files: files.update({"../../escaped.py": b""}), "leads outside"),
        (in_manifest('"tools/words.py"', '"../../words.py"'), "outside the package"),
        (in_manifest('name = "words"', 'name = "../words"'), "`package.name` must be"),
        (in_manifest('"0.1.0"', '"../0"'), "`package.version` must be"),
        (in_manifest("packages = []", 'packages = ["--pre"]'), "must be one requirement"),
        (in_manifest('action = "read"', ""), "no action family"),
        (in_manifest('action = "read"', 'action = "read"\nruntime = "gpu"'), "no runtime 'gpu'"),
        (in_manifest("words/count_words", "words/other"), "leads nowhere"),
        (in_manifest("format = 1", "format = 3"), "newer than this release"),
        (lambda files: files.pop("tools/words.py"), "not among the package's files"),
        (lambda files: files.update({".env": b"A=1"}), "never packs"),
        (lambda files: files.update({"tools.toml": b"\xff"}), "refused"),
    ],
)
def test_an_unsound_package_is_refused_before_anything_is_written(words, home, change, said):
    with pytest.raises(ToolError, match=said):
        install(repacked(build(words).path, change), confirm_deps=True)
    assert files_in(home) == []


def test_an_installed_tool_is_there_for_every_front_end(words, cli, home):
    edit(words / "tools/words.py", "@tool", f"open({str(words / 'ran')!r}, 'w').close()\n@tool")
    install(build(words).path)
    assert "pkg:words/count_words" in cli("list")[1]
    assert "The text to count." in cli("show", "pkg:words/count_words")[1]
    assert [tool["name"] for tool in json.loads(cli("export", "--to", "anthropic")[1])] == ["count_words"]
    assert [row["name"] for row in Gallery().rows if row["status"] == "installed"] == ["count_words"]
    with Toolset.from_mcp([*COMMAND, "serve"], env={"NOTEBOOK_TOOLS_HOME": str(home)}) as served:
        assert not (words / "ran").exists()
        assert served.invoke("count_words", {"text": "a b"}).value == 2
    assert (words / "ran").exists()
    model = ScriptedModel([[("count_words", {"text": "a b c"})], "done"])
    assert Agent(model=model, tools=["count_words"]).run_sync("Count.").messages[-2]["content"] == "3"


def test_from_install_through_upgrades_to_uninstall(words, cli, home):
    def count():
        return cli("call", "count_words", '{"text": "a b a"}')[:2]

    first = build(words).path
    with ThreadPoolExecutor() as pool:
        assert [package.version for package in pool.map(install, [first] * 3)] == ["0.1.0"] * 3
    stamp, before, held = installed_stamp(), files_in(home), find_installed("count_words")

    edit(words / "tools.toml", '"0.1.0"', '"0.2.0"')
    edit(words / "tools/words.py", "text.split()", "set(text.split())")
    second = build(words).path
    for change, reason in [
        (in_manifest("packages = []", f'packages = ["gone @ {words.as_uri()}/gone-1-py3-none-any.whl"]'), "gone"),
        (lambda files: files.update({"tools/words.py": b"import pandas\n"}), "tools/words.py imports pandas"),
    ]:
        status, _, said = cli("install", repacked(build(words, "bad").path, change), "--confirm-deps")
        assert (status, "The version in use is unchanged" in said, reason in said) == (1, True, True)
        assert (installed_stamp(), files_in(home)) == (stamp, before)
    assert count() == (0, "3\n")

    assert "words 0.2.0 (replaces 0.1.0)" in cli("install", second)[1]
    assert installed_stamp() != stamp
    assert "was upgraded or removed" in held.invoke({"text": "a"}).text
    assert [len(list(folder.iterdir())) for folder in (home / "packages/words", home / "environments")] == [2, 1]
    installed_package("words").file.path.write_text("[broken")
    assert "is damaged. Install it again" in cli("call", "pkg:words/count_words")[2]
    install(second)
    assert count() == (0, "2\n")

    assert "Did you mean 'words'?" in cli("uninstall", "word")[2]
    assert cli("uninstall", "words")[:2] == (0, "Uninstalled words.\n")
    assert (files_in(home), count()[0]) == (["environments", "packages"], 1)


@pytest.mark.parametrize("name", ["..", "", ".", "../home0"])
def test_uninstall_removes_only_packages(name, home):
    write(home, {"current": "", "packages/current": "", "consents.json": ""})
    with pytest.raises(ToolError, match="not installed"):
        uninstall(name)
    assert (home / "consents.json").exists()


def test_two_packages_that_pin_conflicting_versions_work_in_one_agent(tmp_path):
    # The host lacks the library, so the module that imports it first is described in its own environment.
    for name, version, first_line in (("old", "1.0", "import abacus"), ("new", "2.0", "")):
        manifest = header(name) + f'[pip]\npackages = ["{wheel(tmp_path, "abacus", version)}"]\n'
        describe(write(name, {"tools.toml": manifest, "tools/main.py": VERSION_TOOL.format(first_line)}))
        install(build(name).path, confirm_deps=True)
    write(tmp_path, {".env": "ABACUS_KEY=from-the-user"})
    model = ScriptedModel([[("old__version", {}), ("new__version", {})], "done"])
    run = Agent(name="both", model=model, tools=["pkg:old/version", "pkg:new/version"]).run_sync("Which versions?")
    results = [message["content"] for message in run.messages if message["role"] == "tool"]
    assert results == ["1.0 with a key of 13", "2.0 with a key of 13"]
    with pytest.raises(ToolError, match="Write pkg:new/version or pkg:old/version"):
        find_installed("version")
    assert find_installed("old__version").qualified_name == "pkg:old/version"
    uninstall("old")
    assert (installed_names(), find_installed("version").name) == (["new"], "version")


def test_tools_published_from_a_notebook_pack_with_the_files_that_they_name(tmp_path, cli):
    files = {"data/rates.csv": "north,2", "data/names.txt": "Nord", "data/clients.csv": "", "lib/tax.py": "RATE = 10"}
    project = write("sales", {"tools.toml": header("sales"), "lib/draft.py": "", **files}).absolute()
    with kernel_in(project) as kernel:
        kernel.run("%load_ext notebook_tools\nimport sys\nfrom pathlib import Path\nsys.path.append('lib')\nimport tax")
        kernel.run("RATES = Path('data/rates.csv').resolve()\nnames = Path('data/names.txt').resolve()")
        kernel.run(
            "%%tool --inject names --action read\n"
            "def rate(amount: int, names: Path) -> str:\n"
            "    'The rate.'\n"
            "    return f\"{names.read_text()} {amount * int(RATES.read_text().split(',')[1]) + tax.RATE}\""
        )
        kernel.run("rate.publish()")
    built = build(project)
    assert set(built.files) == {"tools.toml", "data/rates.csv", "data/names.txt", "lib/tax.py"}
    os.rename(project, tmp_path / "gone")
    install(built.path)
    assert cli("call", "rate", '{"amount": 3}')[:2] == (0, "Nord 16\n")


@pytest.mark.slow
def test_a_package_for_a_later_python_with_a_server_of_its_own(cli, model):
    module = "import sys\nfrom notebook_tools import tool\ntype Text = str\n@tool(action='read')\n"
    server = "import sys\nfrom mcp.server import MCPServer\nserver = MCPServer('own')\n@server.tool()\n"
    body = "def {}() -> str:\n    'Which Python.'\n    return sys.version[:4]\n"
    manifest = """python = "3.12"
        [pip]
        packages = ["mcp>=2.4"]
        [mcp_servers.own]
        command = "python"
        args = ["server.py"]
        action = "read"
        [[agents]]
        id = "later"
        defaults.access = ["of_tool", "mcp:own/of_server"]
    """
    files = {
        "tools/main.py": module + body.format("of_tool"),
        "server.py": f"{server}{body.format('of_server')}server.run()",
    }
    describe(write("later", {"tools.toml": header("later") + manifest, **files}))
    install(build("later").path, confirm_deps=True)
    model.calls = [("of_tool", {}), ("of_server", {})]
    assert cli("run", "later", "Which?")[1] == "The tools said: 3.12 | 3.12\n"


def test_a_prefixed_name_fits_and_stays_distinct():
    names = {prefixed_name("p" * 60, tool) for tool in ("first", "second")}
    assert [len(name) for name in names] == [64, 64]
