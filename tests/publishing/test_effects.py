"""Publishing and loading do nothing twice, change nothing in the notebook, and let nothing private out."""

import http.server
import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from notebook_tools.safety import sandbox
from tests.kernels import kernel_in, shown

pytestmark = pytest.mark.long

TOKEN = "PLANTED-token-51be07c3d9"
PRIVATE = "PRIVATE-salary-of-ann"

CELLS = [
    """\
%load_ext notebook_tools
import ctypes, os, sqlite3, subprocess
import duckdb, numpy as np, pandas as pd, requests
from pathlib import Path
URL = os.environ["SHOP_URL"]
session = requests.Session()
session.headers["Authorization"] = "Bearer " + os.environ["SHOP_TOKEN"]
""",
    """\
def note(text):
    with open("notes.log", "a") as log:
        log.write(text + "\\n")
    return len(text)

df = pd.read_csv("pay.csv")
noted = note("loaded")
df["noise"] = np.random.default_rng().random(len(df))
df.to_csv("clean.csv")
""",
    """\
db = sqlite3.connect("shop.db", check_same_thread=False)
db.execute("CREATE TABLE IF NOT EXISTS visits (n)")
row = db.execute("INSERT INTO visits VALUES (1)").lastrowid
db.commit()
duck = duckdb.connect("shop.duckdb")
duck.execute("CREATE TABLE IF NOT EXISTS visits (n INT)")
duck.execute("INSERT INTO visits VALUES (1)")
""",
    """\
order = session.post(URL, json={"item": "tea"}).json()
prices = session.get(URL).json()
""",
    """\
!echo magic >> shell.log
listed = !echo listed >> shell.log; echo a b
status = subprocess.run("echo run >> shell.log", shell=True).returncode
""",
    """\
# Calls that nothing in their text gives away.
send, write, start = getattr(session, "po" + "st"), getattr(Path("odd.log"), "op" + "en"), getattr(os, "sys" + "tem")
sent = send(URL, json={}).status_code
written = write("a").write("x")
started = start("echo odd >> shell.log")
""",
    '''\
%%tool --action read
def facts() -> list:
    """Everything."""
    visits = [each.execute("SELECT count(*) FROM visits").fetchall()[0][0] for each in (db, duck)]
    return [round(df.noise.sum(), 9), noted, row, visits, order, prices, list(listed), status, sent, written, started]
''',
    '''\
%%tool --action write_or_delete
def buy(item: str) -> dict:
    """Order something."""
    note(item)
    db.execute("INSERT INTO visits VALUES (2)")
    db.commit()
    return session.post(URL, json={"item": item}).json()
''',
    '''\
%%tool
def undeclared() -> int:
    """Order something, without saying so."""
    return note("undeclared") + session.post(URL, json={}).status_code
''',
    '''\
%%tool --action read
def mislabelled() -> int:
    """Order something, and say that it reads."""
    return note("mislabelled") + session.post(URL, json={}).status_code
''',
    "buy.call(item='jam'), undeclared.call(), mislabelled.call()",
]
STATE = (
    "print({name: (id(value), repr(value)) for name, value in globals().items() if name[0] != '_' and "
    "name not in ('In', 'Out')}, df.to_csv(), np.random.get_state()[1:3], os.environ, os.getcwd())"
)


@pytest.fixture
def shop(monkeypatch):
    """A server that lists the POSTs that it has had."""
    posts = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"tea": 3})

        def do_POST(self):
            posts.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer({"order": len(posts)})

        def answer(self, value):
            self.send_response(200 if self.headers["Authorization"] == f"Bearer {TOKEN}" else 401)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("SHOP_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("SHOP_TOKEN", TOKEN)
        yield posts
        server.shutdown()


@pytest.fixture(params=["with bubblewrap", "without bubblewrap"])
def machine(request, tmp_path_factory, monkeypatch):
    if request.param == "without bubblewrap":  # as in most containers, where it is denied its namespaces
        denied = tmp_path_factory.mktemp("bin") / "bwrap"
        denied.write_text("#!/bin/sh\nexit 1\n")
        denied.chmod(0o755)
        monkeypatch.setenv("PATH", f"{denied.parent}{os.pathsep}{os.environ['PATH']}")
    elif reason := sandbox.why_unavailable():
        pytest.skip(reason)


def files_of(project):
    return {path.relative_to(project).as_posix(): path.read_bytes() for path in project.rglob("*") if path.is_file()}


def the_notebook_s(files):
    return {name: content for name, content in files.items() if not name.startswith(("tools.", ".notebook-tools"))}


def test_no_effect_is_repeated_and_nothing_private_gets_out(machine, shop, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    (project / ".gitignore").write_text("*.csv\n")
    (project / "pay.csv").write_text(f"name,pay\n{PRIVATE},10\n")
    with kernel_in(project) as kernel:
        for cell in CELLS:
            kernel.run(cell)
        answer = kernel.run("print(facts.invoke().text)")
        state, files, posts = kernel.run(STATE), the_notebook_s(files_of(project)), list(shop)
        reports = [kernel.run(f"{name}.publish();") for name in ("facts", "buy", "undeclared", "mislabelled")]
        print(*reports, (project / "tools.toml").read_text(), sep="\n")
        assert kernel.run(STATE) == state
        assert (the_notebook_s(files_of(project)), shop) == (files, posts)
        assert "1 answer that you got" in reports[0]
        assert all("its answers" in report.partition("Not compared")[2] for report in reports[1:])
        kernel.run("duck.close()")

    files = the_notebook_s(files_of(project))
    load = "from notebook_tools import Registry; r = Registry.open('project'); [t.load() for t in r]; "
    loaded = subprocess.check_output([sys.executable, "-c", load + "print(r['facts'].invoke().text)"], text=True)
    assert loaded == answer
    assert (the_notebook_s(files_of(project)), shop) == (files, posts)
    with closing(sqlite3.connect(project / "shop.db")) as db:
        assert db.execute("SELECT * FROM visits").fetchall() == [(1,), (2,)]

    everything = b"".join(files_of(project).values())
    assert TOKEN.encode() not in everything + "".join(reports).encode()
    assert PRIVATE.encode() in b"".join(files_of(project / "tools.data").values())
    subprocess.run(["git", "add", "-A"], cwd=project, check=True)
    staged = subprocess.check_output(["git", "diff", "--cached", "--text"], cwd=project)
    assert b"def facts" in staged
    assert PRIVATE.encode() not in staged


@pytest.mark.parametrize(
    "made",
    [
        'X = {"headers": dict(session.headers), "n": np.random.default_rng().random()}',
        "X = session.post(URL, json={})",
        'X = pd.DataFrame({"auth": [session.headers["Authorization"]], "n": np.random.default_rng().random(1)})',
        'X = np.array([os.environ["SHOP_TOKEN"], str(np.random.default_rng().random())])',
    ],
    ids=["a dict", "a reply", "a frame", "an array"],
)
def test_a_value_that_holds_a_secret_is_not_saved(shop, tmp_path, made):
    with kernel_in(tmp_path) as kernel:
        kernel.run(CELLS[0] + made)
        kernel.run('%%tool\ndef t() -> str:\n    "Its type."\n    return type(X).__name__')
        said = shown(kernel.attempt("t.publish()"))
    assert "`X`" in said and "secret" in said, said
    assert TOKEN.encode() not in b"".join(files_of(tmp_path).values()) + said.encode()
    assert not (tmp_path / "tools.toml").exists()
