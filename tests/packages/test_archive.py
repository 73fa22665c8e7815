"""The archive: the same bytes every time, and nothing unsound gets out of it."""

import hashlib
import stat
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notebook_tools.packages import archive
from notebook_tools.packages.archive import SUMS, ArchiveError, pack, sums_of, unpack

FILES = {"tools.toml": b"format = 1\n", "tools/données.py": b"x = 1\n", "run.sh": b"#!/bin/sh\n", "empty": b""}


def written(content):
    path = Path("a.toolpack")
    path.write_bytes(content)
    return path


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("a.toolpack", "w", method) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return Path("a.toolpack")


def test_the_bytes_depend_on_the_files_alone():
    assert pack(FILES) == pack(dict(reversed(FILES.items())))
    assert hashlib.sha256(pack(FILES)).hexdigest()[:16] == "6eccc85d9428ee4c"  # on every system and Python


def test_any_zip_program_reads_it():
    with zipfile.ZipFile(written(pack(FILES))) as file:
        assert {name: file.read(name) for name in FILES} == FILES
        assert stat.S_IMODE(file.getinfo("run.sh").external_attr >> 16) == 0o755


def test_no_damaged_byte_and_no_cut_gives_other_files():
    sound, refused = pack(FILES), 0
    flipped = [sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :] for at in range(len(sound))]
    for content in [*flipped, *(sound[:at] for at in range(0, len(sound), 7))]:
        try:
            assert unpack(written(content))[0] == FILES  # a date or a reserved field was hit
        except ArchiveError:
            refused += 1
    assert refused > len(sound) * 0.75


@pytest.mark.parametrize("change", [{"tools.toml": b"other"}, {"added.py": b""}])
def test_files_changed_after_packing_are_refused(change):
    with pytest.raises(ArchiveError, match="not those that were packed"):
        unpack(zipped({SUMS: sums_of(FILES), **FILES, **change}))


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "C:/x", "C:x", "..\\x", "\\\\host\\x", "a/.."])
def test_a_path_outside_is_refused(name):
    with pytest.raises(ArchiveError, match="leads outside the package"):
        unpack(written(pack({**FILES, name: b"x"})))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("TOOLS.toml", "same file on some systems"),
        ("tools/donne\u0301es.py", "same file on some systems"),
        ("empty/inner", "both a file and a folder"),
        ("a//b", "not a file name"),
        ("a/./b", "not a file name"),
        ("data/nul.csv", "not a file name"),
        ("a\x1b[2J", "not a file name"),
    ],
)
def test_names_that_would_not_unpack_everywhere_are_refused(name, said):
    with pytest.raises(ArchiveError, match=said):
        unpack(written(pack({**FILES, name: b"x"})))


def test_a_link_is_refused():
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with pytest.raises(ArchiveError, match="is a link"):
        unpack(zipped({SUMS: sums_of({**FILES, "link": b".."}), **FILES, link: b".."}))


def test_too_much_is_refused_before_it_is_inflated(monkeypatch):
    path = zipped({SUMS: b"", **FILES, "zeros": bytes(3_000_000)}, zipfile.ZIP_DEFLATED)
    monkeypatch.setattr(archive, "MAX_BYTES", 1_000_000)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(ArchiveError, match="take 3 MB, and a package may take 1 MB"):
        unpack(path)
    monkeypatch.setattr(archive, "MAX_FILES", 4)
    with pytest.raises(ArchiveError, match="5 files"):
        unpack(path)


def test_an_oversized_file_is_refused_unread():
    with open("a.toolpack", "wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(ArchiveError, match="larger than 500 MB"):
        unpack(Path("a.toolpack"))


def test_other_things_are_named_for_what_they_are(tmp_path):
    with pytest.raises(ArchiveError, match=r"is a folder.*notebook-tools build"):
        unpack(tmp_path)
    with pytest.raises(ArchiveError, match="not there"):
        unpack(tmp_path / "nothing")
    with pytest.raises(ArchiveError, match="did not make it"):
        unpack(zipped(FILES))


@given(st.lists(st.text("ab./\\:é ", min_size=1, max_size=6), max_size=3, unique=True))
def test_what_is_accepted_stays_inside(names):
    files = {**FILES, **dict.fromkeys(names, b"x")}
    if not archive.name_problems(files):
        assert unpack(written(pack(files)))[0] == files
        assert len({Path(name).resolve() for name in files if Path.cwd() in Path(name).resolve().parents}) == len(files)
