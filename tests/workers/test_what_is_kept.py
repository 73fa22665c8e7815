"""Whether a tool holds state, and which tools share their workers."""

import sys
from pathlib import Path

import pytest

from notebook_tools.publishing.loading import Loader
from notebook_tools.store.entry import Entry, Injection
from notebook_tools.workers.groups import LOCKS, holds_objects, links_of
from notebook_tools.workers.in_worker import HostedTool
from notebook_tools.workers.messages import Job, Loading, State

FRAME = "import numpy as np, pandas as pd\nrng = np.random.default_rng(0)\ndf = pd.DataFrame({'a': rng.random(9)})\n"
SQLITE = "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('create table t (n)')\n"


def state_of(source, action="read", **fields):
    entry, root = Entry("f", source=source, action=action, **fields), Path.cwd()
    tool = HostedTool(Loader(root).load(entry, compare=False), Loading(entry, None, (), {}, root, True))
    job = Job("invoke", None, "", False, {}, {}, [], [], {}, str(root), None)
    assert tool.set_up(job) is None
    return tool.state(job, is_isolated=False)[0]


@pytest.mark.parametrize(
    "source",
    [
        "n = 0\ndef f():\n    global n\n    n += 1",
        "notes = []\ndef f(text): notes.append(text)",
        "notes = []\ndef f(text): return notes.append(text) or len(notes)",
        "seen: dict = {}\ndef f(key): seen[key] = 1",
        "seen = {}\ndef f(key):\n    alias = seen\n    alias[key] = 1",
        "ROWS = {'a': []}\ndef f():\n    row = ROWS.get('a')\n    row.append(1)",
        "import heapq\nheap = []\ndef f(n): heapq.heappush(heap, n)",
        "PAIR = ([], 1)\ndef f(): PAIR[0].append(1)",
        "seen = []\ndef put(into): into.append(1)\ndef note(into): put(into)\ndef f(): note(seen)",
        "seen = []\ndef table(): return seen\ndef f():\n    rows = table()\n    rows.append(1)",
        "seen = []\ndef put(): seen.append(1)\nACTIONS = {'put': put}\ndef f(name): ACTIONS[name]()",
        "numbers = (n for n in range(9))\ndef f(): return list(numbers)",
        "import itertools\nids = itertools.count()\ndef f(): return next(ids)",
        "import random\nrandom.seed(0)\ndef f(): return random.random()",
        FRAME + "def f(): return rng.random()",
        FRAME + "np.random.seed(0)\ndef f(): return df.sample(1)",
        FRAME + "def f(): df.dropna(inplace=True)",
        "def f():\n    f.calls = getattr(f, 'calls', 0) + 1",
        "def f(seen: list = []): seen.append(1)",
        "import os\ndef f(): os.environ['LAST'] = 'x'",
        "def f(): globals()['n'] = 1",
        "def counter():\n    n = 0\n    def up():\n        nonlocal n\n        n += 1\n    return up\n"
        "up = counter()\ndef f(): up()",
        "class C:\n    n = 0\n    @classmethod\n    def up(cls): cls.n += 1\ndef f(): C.up()",
        "class C:\n    all = []\n    def up(self): self.all.append(1)\ndef f(): C().up()",
        "class C:\n    def __init__(self): self.n = 0\n    def up(self): self.n += 1\nc = C()\ndef f(): c.up()",
        SQLITE + "cursor = db.cursor()\ndef f(): return cursor.execute('select 1').fetchall()",
    ],
)
def test_code_that_changes_what_it_keeps(source):
    assert state_of(source) == State.CHANGED


@pytest.mark.parametrize(
    "source",
    [
        "from functools import cache\n@cache\ndef model(): ...\ndef f(): return model()",
        "import queue\njobs = queue.Queue()\ndef f(): return jobs.get()",
        "from collections import defaultdict\nrows = defaultdict(list)\ndef f(key): return rows[key]",
        SQLITE + "def f(sql: str): return db.execute(sql).fetchall()",
        SQLITE + "def f(): return db.execute('insert into t values (1)').lastrowid",
        "import duckdb\ndef f(): duckdb.sql('create table t as select 1')",
        "def f(code): return eval(code)",
    ],
)
def test_doubt(source):
    assert state_of(source) == State.DOUBT


@pytest.mark.parametrize(
    "source",
    [
        "def f(items):\n    seen = {}\n    seen['a'] = items\n    items.append(1)",
        "RATES = {'a': 1}\ndef f(k): return RATES[k] if k in RATES else RATES.get('a', len(RATES))",
        "import logging, re\nlog = logging.getLogger()\nWORD = re.compile('a')\ndef f(): log.info(WORD.match('a'))",
        "import random\ndef f(): return random.random()",
        FRAME + "def f(): return df.groupby('a').size().add(1)",
        FRAME + "def clean(d): d.dropna(inplace=True)\nclean(df)\ndef f(): return df.a.sum()",
        FRAME + "def f():\n    part = df[df.a > 0].copy()\n    part['b'] = 1\n    return part",
        FRAME + "from sklearn.linear_model import Ridge\nm = Ridge().fit(df, df.a)\ndef f(): return m.predict(df)",
        SQLITE + "def f(n): return db.execute('select * from t where n = ?', [n]).fetchall()",
        "import requests\nweb = requests.Session()\ndef f(url): return web.get(url).text + web.post(url).text",
        "class Box:\n    def up(self): self.n = 1\ndef f():\n    b = Box()\n    b.up()",
    ],
)
def test_code_that_keeps_nothing(source):
    assert state_of(source) == State.NONE


def test_set_up_is_not_a_call_but_what_it_makes_can_be_changed():
    init = "def load():\n    global rows\n    rows = [1]\ndef f(): return rows"
    assert state_of(init, init="load") == State.NONE
    made = "def empty(): return []\ndef f(rows): "
    hidden = {"inject": (Injection("rows", factory="empty"),)}
    assert [state_of(made + body, **hidden) for body in ("return rows", "rows.append(1)")] == [
        State.NONE,
        State.CHANGED,
    ]


def test_a_client_is_in_doubt_unless_the_tool_is_declared_reading():
    assert state_of("import requests\nweb = requests.Session()\ndef f(u): web.get(u)", action=None) == State.DOUBT


@pytest.mark.parametrize(
    ("use", "state"),
    [
        ("import kept\ndef f(): kept.ITEMS.append(1)", State.CHANGED),
        ("from kept import put as keep\ndef f(): keep(1)", State.CHANGED),
        ("def f():\n    from kept import ITEMS\n    ITEMS.append(1)", State.CHANGED),
        ("import kept\ndef f(): return kept.size()", State.NONE),
    ],
)
def test_state_in_a_module_of_the_project(use, state, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("kept.py").write_text("ITEMS = []\ndef put(item): ITEMS.append(item)\ndef size(): return len(ITEMS)")
    try:
        assert state_of(use) == state
    finally:
        sys.modules.pop("kept", None)


def test_modules_that_their_importers_share():
    holding = ["ITEMS = []", "df = read()", "n = 0\ndef up():\n    global n", "@cache\ndef model(): ..."]
    plain = ["LIMIT = 3\n__all__ = ['LIMIT']", "log = logging.getLogger()\ndef f():\n    rows = []"]
    assert all(map(holds_objects, holding)) and not any(map(holds_objects, plain))


def test_tools_are_linked_through_a_third_and_by_a_locked_database(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.py").write_text("ITEMS = []")
    sources = ["import a", "import b", "import a, b", "import c", "import duckdb\nduckdb.connect(':memory:')"]
    sources += ["import duckdb\nduckdb.connect('x.db', read_only=True)", "import duckdb\nduckdb.connect(path)"]
    entries = [Entry(f"t{n}", source=source) for n, source in enumerate(sources)]
    a, b, _, c, memory, reader, writer = (links_of([entry], entries, tmp_path) for entry in entries)
    assert a == b and a.isdisjoint(c) and not memory and LOCKS in reader & writer
    assert not links_of([entries[-2]], entries[:-1], tmp_path)
