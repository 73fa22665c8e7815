import errno
import os
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools.core.errors import ToolError
from notebook_tools.store.checksums import checksum, schema_may_differ
from notebook_tools.store.entry import Entry, Injection, RegistryError
from notebook_tools.store.registry_file import RegistryFile, editing

PEOPLE = """\
# Our tools
format = 1

[package]  # kept
name   = "shop"
grid = [
    ["tools"],
    [["tools"]],
]
note = '''
[[tools]]
'''
"""
AFTER = """
# About the agent
[[agents]]
id = "clerk"
"""


def entry(name, body="return 1", **fields):
    return Entry(name, source=f"def {name}():\n    {body}\n", parameters='{"type": "object"}', **fields)


def put(path, *entries):
    with editing(path) as file:
        for item in entries:
            file.put(item)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tools.toml"


AWKWARD = ["'''", '"""', "'", '"', "\\", "\n", "\r\n", "\r", "\t", "\0", "\x7f", "é", "\u2028", "#", "[[tools]]\n"]
texts = st.lists(st.sampled_from([*AWKWARD, "<<<<<<< HEAD\n", ">>>>>>>", "=======\n", " "]) | st.text(max_size=3))


@given(texts.map("".join), st.sampled_from(["\n", "\r\n"]))
def test_any_text_round_trips_and_can_be_replaced(text, newline):
    odd = Entry("odd", description=text, source=text, inject=(Injection("x", value=text),), redact_fields=(text,))
    start = PEOPLE.replace("\n", newline)
    file = RegistryFile(None, start)
    file.replace_all([odd, entry("last")])

    again = RegistryFile(None, file.render())
    assert again.entries == {"odd": odd, "last": entry("last")}
    again.replace_all([])
    assert again.render() == start


@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_a_change_touches_only_its_entry(path, bom, newline):
    path.write_text(PEOPLE)
    put(path, entry("a"), entry("b"))
    before = bom + (path.read_text() + AFTER).replace("\n", newline)
    path.write_bytes(before.encode())

    put(path, entry("a"), entry("b"))
    assert path.read_bytes().decode() == before

    put(path, entry("b", "return 2"))
    head, name, tail = before.partition('name = "b"')
    expected = head + name + tail.replace("version = 1", "version = 2").replace("return 1", "return 2")
    assert path.read_bytes().decode() == expected
    assert RegistryFile.read(path).tables["agents"] == [{"id": "clerk"}]


def test_comments_and_sub_tables_of_a_reformatted_entry(path):
    path.write_text(
        'format = 1\n# above\n[[ "tools" ]] # header\nname = "a" # why\nsource = "x"\n'
        '[[tools.inject]]\nname = "key"  # last\n\n# below\n[pip]\npackages = []'
    )
    assert RegistryFile.read(path).entries["a"].inject == (Injection("key"),)
    put(path, entry("a"))
    text = path.read_text()
    assert text.startswith("format = 1\n# above\n[[tools]]\n# header\n# why\n# last\nname")
    assert text.endswith("'''\n\n# below\n[pip]\npackages = []\n")
    assert RegistryFile.read(path).entries == {"a": entry("a", version=2)}


def test_format_comes_first_in_a_file_that_had_none(path):
    path.write_text("[pip]\npackages = []\n")
    put(path, entry("a"))
    assert path.read_text().startswith("format = 1\n\n[pip]\n")
    assert tomllib.loads(path.read_text())["tools"][0]["name"] == "a"


def test_moving_to_another_notebook_is_not_a_new_version(path):
    put(path, entry("a", notebook="old.ipynb"))
    put(path, entry("a", notebook="new.ipynb"))
    assert RegistryFile.read(path).entries["a"] == entry("a", notebook="new.ipynb")


ONE = "[[tools]]\nname = 'a'\nsource = '''\nx = 1\n'''\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 1\n<<<<<<< HEAD\n" + ONE, "line 2: this is a merge marker"),
        (ONE.replace("x = 1", "<<<<<<< HEAD\nx = 1\n=======\nx = 2\n>>>>>>> theirs"), "line 4: this is a merge"),
        ("# new\nformat = 3\n", "line 2: format 3 is newer"),
        ("format = '1'\n", "line 1: `format` must be"),
        (ONE + ONE, "line 6: duplicate tool name 'a', first used on line 1"),
        ("format = 1\n\nname = \n", "line 3: not valid TOML"),
        ("format =\u00a01\n", "line 1: .*NO-BREAK SPACE"),
        ("[pip]\nname = \u201cx\u201d\n", "line 2: .*LEFT DOUBLE QUOTATION MARK"),
        ("format = 1\r[pip]\r", "carriage return alone"),
        ("```toml\nformat = 1\n```\n", "line 1: .*Markdown fence"),
        (ONE[:-5], "line 4: not valid TOML"),
        ("\n" + ONE + "timeuot = 3\n", "line 2: in the tool 'a', unknown key `timeuot`. Did you mean 'timeout'"),
        (ONE + "timeout = true\n", "`timeout` must be a number"),
        (ONE + "inject = [{ env = 'X' }]\n", "`name` is missing"),
        ("[[tools]]\nname = 'a'\n", "either `source` or `module`"),
        ("\n[tools]\nname = 'a'\n", "line 2: write each tool as"),
        ("\ntools = [{ name = 'a', source = '' }]\n", "line 2: write each tool as"),
        ("\n# caf\udce9\n", "line 2: not UTF-8"),
    ],
)
def test_a_broken_file_is_reported_with_its_line_and_left_alone(path, text, message):
    path.write_bytes(before := text.encode(errors="surrogateescape"))
    with pytest.raises(RegistryError, match=message):
        put(path, entry("new"))
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    put(path, entry("a"))
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        put(path, entry("b"))
    assert path.read_bytes() == before
    assert not list(path.parent.rglob("*.tmp"))


WRITER = """
import os, sys
from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import editing
if sys.argv[2] == "die":
    os.fsync = lambda descriptor: os._exit(9)
for number in range(25):
    with editing(sys.argv[1]) as file:
        file.put(Entry(f"t{sys.argv[2]}_{number}", source="pass"))
"""


def test_a_writer_that_dies_leaves_the_old_file_and_no_lock(path):
    put(path, entry("a"))
    assert subprocess.run([sys.executable, "-c", WRITER, path, "die"]).returncode == 9
    put(path, entry("b"))
    assert list(RegistryFile.read(path).entries) == ["a", "b"]
    assert {item.name for item in path.parent.iterdir()} == {"tools.toml", ".notebook-tools"}


def test_concurrent_writers_lose_nothing(path):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, str(number)]) for number in range(8)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert len(RegistryFile.read(path).entries) == 200


@pytest.mark.skipif(os.name == "nt", reason="links and modes are POSIX's")
def test_a_link_and_the_permissions_survive(tmp_path, path):
    real = tmp_path / "shared" / "tools.toml"
    put(real, entry("a"))
    real.chmod(0o640)
    path.symlink_to(real)
    put(path, replace(entry("a"), description="Changed."))
    assert path.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert RegistryFile.read(real).entries["a"].version == 2


CODE = '''\
RATE = 0.19
SIZES = ["s", "m"]
Size = Literal[*SIZES]

class Order(BaseModel):
    size: Size

def price(order: "Order", count: int = 1):
    """The price."""
    return count * RATE
'''


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("0.19", "0.2", False),
        ("count * RATE", "RATE  # cheaper", False),
        ("RATE = ", "import math\nprint('loaded')\nRATE = ", False),
        ("count: int", "count: float", True),
        ("The price.", "The cost.", True),
        ("size: Size", "kind: Size", True),
        ('"m"', '"l"', True),
        ("\nSize =", "\nSIZES.append('l')\nSize =", True),
        ("def price", "def cost", True),
        ("def price", "def price(", True),
    ],
)
def test_only_edits_that_can_shape_the_schema_count(old, new, differs):
    assert schema_may_differ(CODE.replace(old, new), "price", checksum(CODE, "price")) is differs
