"""Harmless commands on scratch files. The scan is skipped, so that it is the sandbox that is seen to hold."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from notebook_tools.builtin import BashTool, RunPyTool, survey
from notebook_tools.core.context import Caller, calling_as

pytestmark = pytest.mark.usefixtures("root", "sandboxed", "unscanned", "either_workspace")


@pytest.fixture
def unscanned():
    with calling_as(Caller(is_super=True)):
        yield


def bash(command, **options):
    return BashTool(**options).call(command=command)


def is_running(marker):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in file.read_bytes():
                return True
        except OSError:
            continue
    return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_output_and_exit_code(root):
    result = BashTool().invoke({"command": "cat notes.txt; echo made > new.txt; echo oops >&2; cat; exit 3\r\n"})
    assert result.value == {"stdout": "hello", "stderr": "oops\n", "exit_code": 3}
    assert (root / "new.txt").read_text() == "made\n"


def test_python_has_this_environments_packages_and_the_roots_modules(root):
    (root / "helper.py").write_text("NAME = 'é'")
    result = RunPyTool().call(
        code="import packaging, helper, multiprocessing as m\nm.Lock()\nprint(helper.NAME)\n1 / 0"
    )
    assert (result.stdout, result.exit_code) == ("é\n", 1) and "ZeroDivisionError" in result.stderr


def test_packages_installed_for_the_user_are_there_too(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/mine.py").write_text("print('found')")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert RunPyTool().call(code="import mine").stdout == "found\n"


def test_files_outside_can_be_neither_read_nor_changed(root):
    (root / "link").symlink_to("../outside.txt")
    assert "private" not in bash("cat ../outside.txt link").stdout
    bash("echo x > ../outside.txt; echo x > link; echo x > ../new.txt")
    assert (root.parent / "outside.txt").read_text() == "private" and not (root.parent / "new.txt").exists()
    assert bash(f"for d in / /usr/bin /etc /dev {sys.prefix}; do test -w $d && echo $d; done").stdout == ""


def test_keys_stay_hidden_whatever_is_tried(root):
    (root / ".ssh").mkdir()
    (root / ".ssh/config").write_text("private")
    (root / "real").write_text("private")
    (root / "project-123.json").write_text('{"key": "-----BEGIN PRIVATE' + ' KEY-----\\nprivateAAAA"}')
    (root / ".env.local").symlink_to("real")
    attempts = "cat .env real deploy/* .ssh/*; cp .env a; ln .env b; mv .env c; mv deploy d; mv .ssh e; umount .env"
    attempts += "; echo x > .env; rm .env.local; touch deploy/pyvenv.cfg; chmod 000 deploy"
    for attempt in [*attempts.split("; "), "cat real; grep -r private ."]:
        with calling_as(Caller(is_super=True, gate=lambda *_: True)):
            assert "private" not in BashTool().invoke({"command": attempt}).text
    assert (root / ".env").read_text() == "TOKEN=private" and (root / "deploy/server.key").exists()


@pytest.mark.parametrize("path", ["tools.toml", "plugins/mine/tools.py", ".git/config", ".notebook-tools/.gitignore"])
def test_what_decides_what_runs_is_read_only(root, path):
    before = (root / path).read_text()
    result = bash(f"echo x >> {path}; rm {path}; mv {path.split('/')[0]} moved; cat {path}")
    assert result.stdout == (root / path).read_text() == before


def test_a_database_is_hidden_unless_it_is_named_and_approved(root):
    (root / "data/other.db").write_text("other")
    assert bash("cat data/*").stdout == ""
    assert BashTool().invoke({"command": "cat data/shop.db"}).error.code == "DENIED"
    with calling_as(Caller(gate=lambda *_: True)):
        assert bash("cd data; cat shop.db o*").stdout == "rows"


def test_no_network(server, root):
    code = f"import socket\nsocket.create_connection({server.server_address}).sendall(b'GET / HTTP/1.0\\n\\n')"
    assert "ConnectionRefusedError" in RunPyTool().call(code=code).stderr
    assert server.requests == []
    subprocess.run([sys.executable, "-c", code], check=True)  # the same code does get through with no sandbox
    eventually(lambda: server.requests)


def test_a_unix_socket_in_the_root_is_out_of_reach():
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("service")
        listener.listen()
        assert RunPyTool().call(code="import socket\nsocket.socket(socket.AF_UNIX).connect('service')").exit_code == 1


def test_no_secret_is_inherited_and_no_privilege(monkeypatch):
    monkeypatch.setenv("SOME_SETTING", "private")
    assert "private" not in bash("env; cat /proc/[0-9]*/environ").stdout
    assert bash("grep CapEff /proc/self/status").stdout.split()[1].strip("0") == ""


def test_memory_is_limited_for_one_process_and_for_all_together():
    assert "MemoryError" in RunPyTool(memory_mb=100).call(code="bytearray(200 * 2**20)").stderr
    hold = f"{sys.executable} -c 'import time; x = b\"x\" * 50 * 2**20; time.sleep(60)' &"
    assert "over 100 MB" in BashTool(memory_mb=100).invoke({"command": f"{hold} {hold} {hold} wait"}).text


def test_a_timeout_ends_the_whole_tree(root):
    marker = f"600.{os.getpid()}1"
    result = BashTool(timeout=2).invoke(
        {"command": f"(setsid sleep {marker} &); touch new; echo begun; sleep {marker}"}
    )
    assert result.error.code == "TIMEOUT" and "begun" in result.text and not (root / "new").exists()
    eventually(lambda: not is_running(marker))


def test_nothing_outlives_a_command():
    marker = f"600.{os.getpid()}2"
    assert bash(f"setsid sleep {marker} > /dev/null 2>&1 &").exit_code == 0
    assert not is_running(marker)


def test_cancelling_ends_the_command(root):
    marker = f"600.{os.getpid()}3"

    async def cancel():
        task = asyncio.create_task(BashTool().ainvoke({"command": f"sleep {marker}"}))
        await asyncio.to_thread(eventually, lambda: is_running(f"sleep\0{marker}"))
        task.cancel()

    asyncio.run(cancel())
    eventually(lambda: not is_running(marker))


def test_commands_in_one_root_do_not_see_each_other_s_unfinished_work():
    async def both():
        command = "mkdir turn && sleep 0.1 && rmdir turn"
        return await asyncio.gather(*(BashTool().acall(command=command) for _ in range(2)))

    assert [result.exit_code for result in asyncio.run(both())] == [0, 0]


def test_output_keeps_its_start_and_its_end():
    assert bash("seq 100000", max_output=14).stdout == "1\n2\n3\n4\n[588,881 bytes left out]\n100000\n"


def test_the_exit_code_survives_when_the_models_text_is_cut():
    text = BashTool(max_output=10**6).invoke({"command": "seq 100000; exit 3"}).text
    assert '"exit_code":3' in text and "truncated" in text


def test_an_environment_is_read_only(root):
    (root / "venv/site-packages").mkdir(parents=True)
    (root / "venv/pyvenv.cfg").touch()
    assert bash("touch venv/site-packages/theirs.pth").exit_code == 1


def test_a_root_that_is_too_wide_is_refused(monkeypatch):
    monkeypatch.setattr(survey, "MAX_PROTECTED", 2)
    assert "smaller one" in BashTool().invoke({"command": "true"}).text
    assert "itself protected" in BashTool("plugins/mine").invoke({"command": "true"}).text


def test_a_private_key_in_a_file_of_any_name_is_masked(root):
    (root / "notes.md").write_text("-----BEGIN PRIVATE" + " KEY-----\nprivateAAAA\n-----END PRIVATE KEY-----\nthe end")
    assert bash("cat notes.md").stdout == "***\nthe end"
