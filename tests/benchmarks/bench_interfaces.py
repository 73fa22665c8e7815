"""One tool through each interface: with a small and a 10 MB argument, a 1 GB hidden DataFrame, and large registries."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from notebook_tools import Agent, NativePy, Registry, ScriptedModel, Toolset
from notebook_tools.jupyter.view.live import CardRequests
from notebook_tools.publishing.status import entry_for
from notebook_tools.store.registry_file import editing
from tests.benchmarks.harness import race
from tests.kernels import kernel_in

SOURCE = 'def length(text: str) -> int:\n    """The length of a text."""\n    return len(text)\n'
COMMAND = [sys.executable, "-m", "notebook_tools"]


def command(*words, stdin=""):
    return subprocess.run([*COMMAND, *words], input=stdin, capture_output=True, text=True).stdout


def each_interface(label, text, rounds):
    length = NativePy.createFromPySrc(SOURCE, "length").publish()
    arguments = json.dumps({"text": text})
    card = CardRequests(length)
    card.refresh()

    def agent():
        model = ScriptedModel([[("length", arguments)], "Done."])
        return Agent(name="timer", model=model, tools=[length]).run_sync("Count.").messages[2]["content"]

    with Toolset.from_mcp([*COMMAND, "serve"]) as remote:
        ways = {
            "Python `invoke`": lambda: length.invoke(arguments).text,
            "The card's form, in the kernel": lambda: card.invoke("length", arguments)["text"],
            "A new agent's run": agent,
            "`from_mcp` to `serve`": lambda: remote.invoke("length", arguments).text,
            "`notebook-tools call`": lambda: command("call", "length", "-", stdin=arguments),
        }
        for way, run in ways.items():
            yield race(f"{way}, {label}", run, check=lambda answer: int(answer) == len(text), rounds=rounds)


def large_registries():
    for count in (10, 1000, 10_000):
        path = Path(f"project_{count}", "tools.toml").resolve()
        entry = entry_for(NativePy.createFromPySrc(SOURCE, "length"), path.parent)
        with editing(path) as file:
            file.replace_all(replace(entry, name=f"length_{n}", target="length") for n in range(count))
        assert len(Registry.open(path)) == count
        jobs = {
            "call": (["length_7", '{"text": "four"}'], lambda out: out == "4\n"),
            "export": (["--to", "anthropic"], lambda out, count=count: len(json.loads(out)) == count),
        }
        for name, (words, check) in jobs.items():
            words = [name, *words, "--registry", str(path)]
            yield race(f"`{name}`, new process, {count:,} tools", lambda w=words: command(*w), check=check, rounds=5)


CELL = '%%tool --inject sales --action read\ndef rows(sales: pd.DataFrame) -> int:\n    "Count."\n    return len(sales)'
AGENT = "Agent(model=ScriptedModel([[('rows', {})], '.']), tools=[rows]).run_sync('?').messages[2]['content']"
PEAK = "__import__('resource').getrusage(0).ru_maxrss // 1024"


def large_frame():
    """Whole cells in a real kernel. The kernel's peak memory must not grow by anything like the frame's size."""
    with kernel_in(Path.cwd()) as kernel:
        kernel.run("%load_ext notebook_tools\nimport numpy as np, pandas as pd\nfrom notebook_tools import *")
        kernel.run("sales = pd.DataFrame(np.ones((2**24, 8)), copy=False)")
        before = int(kernel.run(PEAK))
        jobs = {
            "an empty cell, for comparison": ("1", "1"),
            "`%%tool` and its card": (CELL, "Count."),
            "`invoke`": ("rows.invoke().value", str(2**24)),
            "an agent's run": (AGENT, str(2**24)),
            "`%tools`": ("%tools", "rows"),
        }
        for job, (cell, shows) in jobs.items():
            run, check = (lambda cell=cell: kernel.run(cell)), (lambda out, shows=shows: shows in out)
            yield race(f"A cell, with a 1 GB hidden DataFrame: {job}", run, check=check, rounds=5)
        grown = int(kernel.run(PEAK)) - before
        print(f"The kernel's peak memory grew by {grown} MB.")
        assert grown < 100


def rows():
    yield from each_interface("small argument", "four", 15)
    yield from each_interface("10 MB argument", "lorem ipsum " * 833_334, 3)
    yield from large_registries()
    yield from large_frame()
