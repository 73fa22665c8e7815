"""`build`: what is packed, what never is, and what keeps a folder from being built."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from notebook_tools.packages import archive, build, describe
from notebook_tools.packages.building import BuildError
from notebook_tools.packages.code import PackedCode
from notebook_tools.packages.defined import defined_tools
from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import editing
from tests.packages.support import edit, write

KEY = "sk-" + "Ab1" * 10
BASE = {"tools.toml", "tools/words.py"}


def problems(folder):
    with pytest.raises(BuildError) as caught:
        build(folder)
    assert not list(Path().glob("*.toolpack"))
    return caught.value.problems


def with_setting(folder, line):
    edit(folder / "tools.toml", "[package]", f"[package]\n{line}")


def add_entry(folder, name, **fields):
    with editing(folder) as file:
        file.put(Entry(name, parameters='{"type": "object"}', **{"action": "read", "source": "", **fields}))


def test_the_same_files_give_the_same_bytes_anywhere_and_at_any_time(words, tmp_path, cli):
    first = build(words, words).path.read_bytes()
    moved = shutil.copytree(words, tmp_path / "else where" / "renamed")
    for path in moved.rglob("*"):
        os.utime(path, (86400 * 4000, 86400 * 4000))
        path.chmod(0o700)
    write(moved, {"tools/__pycache__/words.cpython-311.pyc": b"x", "tools/.DS_Store": b"x"})
    assert cli("build", moved)[:2] == (0, f"{tmp_path / 'words-0.1.0.toolpack'}\n")
    assert (tmp_path / "words-0.1.0.toolpack").read_bytes() == first


def test_no_code_runs(words):
    trap = f"open({str(words / 'ran')!r}, 'w')\n"
    write(words, {"tools/__init__.py": trap, "tools/helper.py": trap})
    add_entry(words, "stored", source=trap)
    assert "tools/helper.py" in build(words).files
    assert not (words / "ran").exists()


def test_all_problems_come_together(words, cli):
    write(words, {"tools/more.py": "from notebook_tools import tool\n\n@tool('extra')\ndef other(): ...\n"})
    edit(words / "tools/words.py", '"The text to count."]', '"The text to count."], unique: bool = False')
    grants = '"pkg:words/count_word", "pkg:word/count_words", "mcp:files/read", "ecko", "echo", "plain"'
    edit(words / "tools.toml", '"pkg:words/count_words"', grants)
    edit(words / "tools.toml", "autonomy =", "autonomie =")
    add_entry(words, "plain", action=None, runtime="gpu")
    expected = [
        "`agents[0].defaults.autonomie` is an unknown key. Did you mean `autonomy`?",
        "'count_words' is not as its entry says",
        "'plain' has no action family",
        "tools/more.py, line 4, defines the tool 'extra', which the manifest does not describe",
        "pkg:words/count_word, which leads nowhere. The package has no such tool. Did you mean 'count_words'?",
        "There is no [mcp_servers.files] table",
        "ecko, which leads nowhere. A plain name is a tool of this package or a stock tool. Did you mean 'echo'?",
        "This package is 'words'. The package 'word' is not installed",
        "There is no runtime 'gpu'",
    ]
    status, out, said = cli("build", words, "--json")
    assert (status, "has 9 problems" in said) == (1, True)
    for problem, part in zip(json.loads(out)["problems"], expected, strict=True):
        assert part in problem


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("tools/words.py", 'action="read"', 'action="write_or_delete"'),
        ("tools/words.py", "Count the words of a text.", "Count."),
        ("tools/words.py", "-> int", "-> str"),
        ("tools/words.py", "def count_words", "def _gone"),
        ("tools.toml", 'action = "read"', 'action = "read_personal"'),
        ("tools.toml", '"type": "string"', '"type": "integer"'),
    ],
)
def test_an_entry_that_no_longer_says_what_the_code_does(words, file, old, new):
    edit(words / file, old, new)
    assert "'count_words' is not as its entry says" in problems(words)[0]


@pytest.mark.parametrize(
    ("imported", "unit"), [("from shared.shapes import Unit as U", "U"), ("import shared.shapes", "shared.shapes.Unit")]
)
def test_an_imported_type_is_part_of_a_description_and_a_body_is_not(words, imported, unit):
    shapes = "from typing import Literal\nUnit = Literal['word']\ndef split(text):\n    return text.split()\n"
    write(words, {"shared/shapes.py": shapes})
    edit(words / "tools/words.py", "from typing", f"{imported}\nfrom typing")
    edit(words / "tools/words.py", '."])', f'."], unit: {unit} = "word")')
    describe(words)
    edit(words / "shared/shapes.py", "text.split()", "text.split(SPACE)\nSPACE = ' '")
    edit(words / "tools/words.py", "len(text.split())", "len(set(text.split()))")
    assert set(build(words, "out").files) == BASE | {"shared/shapes.py"}
    edit(words / "shared/shapes.py", "['word']", "['word', 'line']")
    assert "a module that tools/words.py rests on" in problems(words)[0]


def test_a_lost_module_and_one_that_does_not_parse(words):
    (words / "tools/words.py").rename(words / "tools/other.py")
    edit(words / "tools/other.py", "-> int:", "-> int")
    lost, broken = problems(words)
    assert "tools/words.py, which is not among the package's files" in lost
    assert broken.startswith("tools/other.py, line 9:")


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("from notebook_tools import tool as t\n@t\nasync def a(): ...", ["a"]),
        ("import notebook_tools\n@notebook_tools.tool(name='b')\ndef a(): ...", ["b"]),
        ("from notebook_tools import *\ntry:\n    @tool()\n    def a(): ...\nexcept OSError: ...", ["a"]),
        ("from notebook_tools import tool\na = tool('b', action='read')(len)\nc = tool(abs)", ["b", "abs"]),
        ("from notebook_tools import Tool\nclass A(Tool): ...\nclass B(A):\n    name: str = 'b'", ["b"]),
        ("from notebook_tools import NativePy\na = NativePy.createFromPySrc(pySrc='', toolName='b')", ["b"]),
        ("import notebook_tools\nfrom langchain.tools import tool\n@tool\ndef a(): ...", []),
        ("from notebook_tools import tool\ndef make():\n    @tool\n    def a(): ...", []),
    ],
)
def test_tools_are_found_in_the_text(source, names):
    assert [tool.name for tool in defined_tools(PackedCode("m", source))] == names


@pytest.mark.parametrize(
    ("source", "packed"),
    [
        ("project_path('data/a.csv')", "data/a.csv"),
        ("project_path('data') / 'a.csv'", "data/a.csv"),
        ("project_path(f'data/{name}.csv')", "data/a.csv data/b.csv"),
        ("Path(__file__).parent.parent / 'data' / 'a.csv'", "data/a.csv"),
        ("HERE = Path(__file__).parent\nopen(HERE / '..' / 'data/b.csv')", "data/b.csv"),
        ("ROOT = dirname(dirname(__file__))\nos.path.join(ROOT, 'data', name)", "data/a.csv data/b.csv"),
        ("Path(__file__).parents[1].joinpath('data', 'a.csv')", "data/a.csv"),
        ("def f():\n    from lib import rates", "lib/__init__.py lib/rates.py lib/rates.json"),
        ("sys.path.append(str(project_path('lib')))\nimport rates", "lib/__init__.py lib/rates.py lib/rates.json"),
        ("def f(folder, row):\n    return Path(folder) / 'data', row['data'], row.get('data/a.csv')", ""),
        ("load_dotenv(project_path('.env'))", ""),
    ],
)
def test_only_what_the_code_refers_to_is_packed(words, source, packed):
    write(words, dict.fromkeys(["data/a.csv", "data/b.csv", "data/x.ipynb", "lib/__init__.py", "lib/rates.json"], ""))
    write(words, {"lib/rates.py": "Path(__file__).with_name('rates.json')", "lib/notes.txt": "", ".env": ""})
    write(words, {"tools/helper.py": source})
    assert set(build(words).files) - BASE == {"tools/helper.py", *packed.split()}


def test_include_and_exclude(words):
    write(words, dict.fromkeys(["README.md", "a/1.txt", "a/b/2.txt", "a/b/3.tmp", "tools/big/4", "clients.csv"], ""))
    with_setting(words, 'include = ["a"]\nexclude = ["*.tmp", "tools/big/"]')
    built = build(words, "out")
    assert set(built.files) - BASE == {"README.md", "a/1.txt", "a/b/2.txt"}
    assert built.left_out == ["clients.csv"]
    edit(words / "tools.toml", '["a"]', '["b/*.txt"]')
    assert "'b/*.txt', which matches no file" in problems(words)[0]


def test_credentials_and_local_state_are_never_packed_whatever_include_says(words):
    private = ".env .env.local prod.env id_rsa server.key credentials.json client_secret_1.json .git/config run.log"
    private += " .notebook-tools/drafts.json __pycache__/a.pyc venv/pyvenv.cfg venv/lib/a.py old.toolpack .aws/config"
    write(words, {f"{folder}{name}": "planted" for name in private.split() for folder in ("", "tools/")})
    (words / "tools/innocent.txt").symlink_to(words / ".env")
    with_setting(words, 'include = ["**/*", ".env"]')
    built = build(words)
    assert set(zipfile.ZipFile(built.path).namelist()) == BASE | {"tests/test_words.py", archive.SUMS}
    assert b"planted" not in built.path.read_bytes()
    assert "tools/credentials.json is not packed: by its name, it holds credentials." in built.notes


@pytest.mark.parametrize(
    ("files", "secret", "said"),
    [
        ({"tools/conf.py": "\nPASSWORD = 'hunter2!'"}, "hunter2!", "tools/conf.py, line 2"),
        ({"tools/notes.txt": f"a\nuse {KEY}"}, KEY, "tools/notes.txt, line 2"),
        ({"tools/conf.yaml": "db:\n  password: Tr0ub4dor"}, "Tr0ub4dor", "tools/conf.yaml, line 2"),
        ({"tools/a.pem": "-----BEGIN PRIVATE KEY-----\nMIIE"}, "MIIE", "tools/a.pem, line 1"),
        ({".env": "DB_PASSWORD=x7 and more", "tools/a.db": b"\0x7 and more"}, "x7 and more", "variable DB_PASSWORD"),
    ],
)
def test_a_credential_in_a_packed_file_is_refused_without_being_shown(words, files, secret, said):
    (problem,) = problems(write(words, files))
    assert said in problem and secret not in problem


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("command = 'x'\nenv = { API_KEY = 'SECRET' }", "env.API_KEY"),
        ("command = 'x'\nargs = ['--token', 'SECRET']", "args[1]"),
        ("command = 'x'\nargs = ['--api-key=SECRET']", "args[0]"),
        ("url = 'https://x.test'\nheaders = { Authorization = 'Bearer SECRET' }", "headers.Authorization"),
        ("url = 'https://me:SECRET@x.test'", "url"),
    ],
)
def test_a_server_names_a_variable_and_not_a_credential(words, setting, key):
    edit(words / "tools.toml", "[pip]", f"[mcp_servers.a]\n{setting.replace('SECRET', 'abcd1234')}\n[pip]")
    (problem,) = problems(words)
    assert f"`mcp_servers.a.{key}` holds a credential" in problem
    edit(words / "tools.toml", "abcd1234", "${A_KEY}")
    assert set(build(words).files) == BASE


def test_a_link_out_of_the_folder_is_refused(words, tmp_path):
    write(tmp_path, {"diary.txt": "private"})
    (words / "tools/data.txt").symlink_to(tmp_path / "diary.txt")
    (words / "tools/loop").symlink_to(words)
    assert [problem.split()[0] for problem in problems(words)] == ["tools/data.txt", "tools/loop"]


def test_a_folder_past_the_limit_names_its_largest_file(words):
    with open(words / "tools/model.bin", "wb") as file:
        file.truncate(archive.MAX_BYTES)
    assert "The largest is tools/model.bin" in problems(words)[0]


def test_tools_published_with_different_versions_need_a_choice(words):
    add_entry(words, "old", requirements=("pandas==2.1.0",))
    add_entry(words, "new", requirements=("Pandas==3.0.0",))
    assert "'new' with Pandas==3.0.0 and 'old' with pandas==2.1.0" in problems(words)[0]
    edit(words / "tools.toml", "packages = []", 'packages = ["pandas>=3"]')
    assert build(words).notes == []


def test_what_may_fail_for_others_is_noted(words):
    helper = "def f():\n    import pypdf, yaml, json, pydantic\n    open('rates.csv'), project_path('gone.csv')"
    helper += "\n    os.getenv('MAPS_KEY'), os.environ['PATH']"
    write(
        words,
        {"tools/helper.py": helper, "rates.csv": "", "demo.py": "from notebook_tools import tool\n@tool\ndef f(): 0"},
    )
    edit(words / "tools.toml", "packages = []", 'packages = ["PyYAML"]')
    opened, gone, library, variable, stray = build(words).notes
    assert 'write project_path("rates.csv")' in opened
    assert "gone.csv, which is not in the project" in gone
    assert "tools/helper.py imports pypdf" in library
    assert "reads the variable MAPS_KEY" in variable
    assert "demo.py defines the tool 'f'" in stray
