"""The tables of tools.toml that people write."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools.store.manifest import STEP_BUDGETS, Grant, Manifest, ManifestError, McpServer, Runtime, check
from notebook_tools.store.registry_file import RegistryFile

FULL = '''\
format = 1

[package]
name = "atlas"
version = "1.2.0"
description = "Cartes et données"
python = "3.12"

[pip]
packages = ["pypdf==4.3.1", "httpx[http2] >= 0.27"]

[runtimes.geo]
python = "3.13"
requirements = ["shapely"]

[mcp_servers.maps]
command = "python"
args = ["server.py"]
env = { MAPS_KEY = "${MAPS_KEY}" }

[[agents]]
id = "guide"
name = "Guide"
mission = """
Find places.
Never guess.
"""
examples = ["Where is Oslo?"]

[agents.defaults]
model = "openai:small"
access = ["echo", "pkg:atlas/locate", "mcp:maps/route.plan"]
autonomy = "supervised"

[[agents]]
id = "idle"
'''


def read(tmp_path, content, **options):
    (tmp_path / "tools.toml").write_bytes(content.encode())
    return Manifest.of(RegistryFile.read(tmp_path), **options)


def test_reads_every_table(tmp_path):
    manifest = read(tmp_path, FULL)
    assert (manifest.package.name, manifest.package.version, manifest.package.python) == ("atlas", "1.2.0", "3.12")
    assert manifest.pip == ("pypdf==4.3.1", "httpx[http2] >= 0.27")
    assert manifest.runtimes == {"geo": Runtime("3.13", ("shapely",))}
    assert manifest.mcp_servers == {"maps": McpServer("python", ("server.py",), {"MAPS_KEY": "${MAPS_KEY}"})}
    guide, idle = manifest.agents.values()
    assert (guide.name, guide.mission, guide.model) == ("Guide", "Find places.\nNever guess.", "openai:small")
    assert guide.access == (Grant("echo"), Grant("locate", "pkg", "atlas"), Grant("route.plan", "mcp", "maps"))
    assert list(map(str, guide.access)) == ["echo", "pkg:atlas/locate", "mcp:maps/route.plan"]
    assert (idle.name, idle.access, idle.autonomy, idle.model) == ("idle", (), "assisted", None)


def test_more_autonomy_is_more_steps(tmp_path):
    budgets = [read(tmp_path, FULL.replace("supervised", level)).agents["guide"].step_budget for level in STEP_BUDGETS]
    assert budgets == [10, 25, 100, 500]


@pytest.mark.parametrize("saved", ["\ufeff" + FULL, FULL.replace("\n", "\r\n"), FULL.rstrip()])
def test_the_way_it_was_saved_changes_nothing(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, FULL)


@pytest.mark.parametrize(
    ("right", "wrong", "path", "meant"),
    [
        ("[pip]", "[pips]", "pips", "pip"),
        ("[runtimes.geo]", "[runtime.geo]", "runtime", "runtimes"),
        ("description =", "Description =", "package.Description", "description"),
        ("packages =", "requirements =", "pip.requirements", "packages"),
        ("requirements =", "packages =", "runtimes.geo.packages", "requirements"),
        ("args =", "arguments =", "mcp_servers.maps.arguments", "args"),
        ("mission =", "mision =", "agents[0].mision", "mission"),
        ("access =", "acess =", "agents[0].defaults.acess", "access"),
        ('id = "idle"', 'id = "idle"\naccess = []', "agents[1].access", "defaults.access"),
    ],
)
def test_an_unknown_key_comes_with_its_path_and_the_nearest_key(tmp_path, right, wrong, path, meant):
    with pytest.raises(ManifestError) as caught:
        read(tmp_path, FULL.replace(right, wrong))
    assert f"`{path}` is an unknown key. Did you mean `{meant}`?" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[package]\nname = 'a'", "`package.version` is missing"),
        ("[package]\nname = 'My Tools'\nversion = '1'", "`package.name` must be lower-case"),
        ("[package]\nname = '../a'\nversion = '1'", "`package.name` must be lower-case"),
        ("[package]\nname = 'a'\nversion = '1/../2'", "`package.version` must be a version"),
        ("[package]\nname = 'a'\nversion = 1.10", "`package.version` must be text, in quotes"),
        ("[package]\nname = 'a'\nversion = '1'\ninclude = ['../x']", "`package.include[0]` must be a path"),
        ("[[package]]\nname = 'a'", "`package` must be a table"),
        ("[runtimes.old]\npython = 3.10", "`runtimes.old.python` must be text, in quotes"),
        ("[pip]\npackages = 'pypdf'", "`pip.packages` must be a list"),
        ("[pip]\npackages = ['six', '--index-url=x']", "`pip.packages[1]` must be one requirement"),
        ("[pip]\npackages = ['pypdf=4.3']", "`pip.packages[0]` must be one requirement"),
        ("[pip]\npackages = ['pypdf\xa0>=4']", r"it holds the character '\xa0'"),
        ("[mcp_servers.a]\nargs = []", "`mcp_servers.a` needs either `command` or `url`"),
        ("[mcp_servers.a]\nurl = 'https://x.test'\nenv = {}", "`mcp_servers.a.env` goes with `command`"),
        ("[mcp_servers.a]\ncommand = 'x'\nenv = { PORT = 80 }", "`mcp_servers.a.env.PORT` must be text"),
        ("[mcp_servers.'a b']\ncommand = 'x'", '`mcp_servers."a b"` has a name that must be'),
        ("[agents]\nid = 'a'", "under [[agents]], with two brackets"),
        ("[[agents]]\nid = 'a'\n[[agents]]\nid = 'a'", "`agents[1].id` is 'a', as that of an earlier agent"),
        ("[[agents]]\nid = 'a'\ndefaults.autonomy = 'asisted'", "Did you mean 'assisted'?"),
        ("[[agents]]\nid = 'a'\ndefaults.access = ['pkg:a']", "`agents[0].defaults.access[0]` must be a tool's name"),
    ],
)
def test_a_wrong_value_is_one_problem_that_names_the_fix(text, said):
    (problem,) = check(tomllib.loads(text))[1]
    assert said in problem


def test_all_problems_come_together_and_only_those_of_the_tables_asked_for(tmp_path):
    text = FULL.replace("mission =", "mision =").replace('"1.2.0"', '"one"')
    with pytest.raises(ManifestError, match=r"(?s)2 problems.*package\.version.*agents\[0\]\.mision"):
        read(tmp_path, text)
    assert read(tmp_path, text, only=("pip", "runtimes")).pip[0] == "pypdf==4.3.1"


WORDS = (
    "package pip runtimes mcp_servers agents name version python packages requirements command args env url id "
    "defaults access autonomy include 3.12 pkg:a/b"
)
words = st.sampled_from(WORDS.split()) | st.text(max_size=4)
values = st.recursive(
    words | st.integers() | st.booleans() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
)


@given(st.dictionaries(words, values, max_size=4))
def test_any_toml_is_read_or_refused_by_path(tables):
    _, problems = check(tables)
    assert all(problem.startswith("`") and problem.endswith(".") for problem in problems)
    if set(tables) - {"package", "pip", "runtimes", "mcp_servers", "agents", "format", "tools"}:
        assert problems
