"""Publishing from a notebook, the first answer of its tool in a new process, and what other cells pay."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd

from tests.benchmarks.harness import Row, measure, race
from tests.kernels import kernel_in, notebook_of

QUICKSTART = Path(__file__).parents[2] / "notebooks" / "01_quickstart.ipynb"
CALLS = {"typical_rent": 'district="Hills"', "estimate_rent": 'district="Harbour", size=60'}
PEAK = "print(__import__('resource').getrusage(0).ru_maxrss // 1024)"


def quick_start(size):
    """The quick start up to its `publish()`, over a CSV of this many rows."""
    Path(f"{size}/data").mkdir(parents=True)
    os.chdir(str(size))
    Path("pyproject.toml").touch()
    flats = pd.read_csv(QUICKSTART.with_name("data") / "flats.csv").sample(size, replace=True, random_state=0)
    flats["rent"] += np.random.default_rng(0).integers(0, 900, size)
    flats.to_csv("data/flats.csv", index=False)
    cells = [cell.source for cell in nbformat.read(QUICKSTART, 4).cells if cell.cell_type == "code"]
    cells = cells[: next(index for index, cell in enumerate(cells) if ".publish()" in cell)]
    with kernel_in(Path.cwd()) as kernel:
        for cell in cells:
            kernel.run(cell)
        answers = {name: kernel.run(f"print({name}.call({given}))") for name, given in CALLS.items()}
        for name in CALLS:
            yield publication(kernel, name, f"`publish()` of `{name}`, {size:,} rows")
            kernel.run(f"import cloudpickle\ncloudpickle.dump({name}.origin.target, open('{name}.pickle', 'wb'))")
        kernel.run("cloudpickle.dump(flats, open('flats.pickle', 'wb'))")
    for name, given in CALLS.items():
        yield from first_answer(f"First answer of `{name}`, {size:,} rows", name, given, cells, answers[name])
    os.chdir("..")


def publication(kernel, name, job):
    """Each round starts without the entry, so that all is sliced, saved and checked."""
    seconds = []
    for _ in range(3):
        subprocess.run(["notebook-tools", "unpublish", name], capture_output=True)
        subprocess.run(["notebook-tools", "prune"], capture_output=True, check=True)
        start = time.perf_counter()
        report = kernel.run(f"{name}.publish();")
        seconds.append(time.perf_counter() - start)
        assert "as version 1" in report and "Compared" in report, report
    return Row(job, statistics.median(seconds), limit=3)


def first_answer(job, name, given, cells, answer):
    def python(code):
        return lambda: subprocess.check_output([sys.executable, "-c", code], text=True, stderr=subprocess.DEVNULL)

    nbformat.write(notebook_of(*cells, f"print({name}.call({given}))"), "again.ipynb")
    hidden = ", flats=load('flats')" if name == "typical_rent" else ""
    contenders = {
        "ours": python(f"from notebook_tools import Registry; print(Registry.open()[{name!r}].call({given}))"),
        "nbclient": python(
            "import nbclient, nbformat; done = nbclient.execute(nbformat.read('again.ipynb', 4))\n"
            "print(done.cells[-1].outputs[0].text, end='')"
        ),
        "cloudpickle": python(
            f"import pickle; load = lambda name: pickle.load(open(name + '.pickle', 'rb'))\n"
            f"print(load({name!r})({given}{hidden}))"
        ),
    }
    # Running the notebook again fits another forest.
    seconds = measure(contenders, lambda text: abs(float(text) / float(answer) - 1) < 0.2, rounds=5)
    yield Row(job, seconds["ours"], {"nbclient": seconds["nbclient"]}, ratio=3)
    yield Row(job, seconds["ours"], {"cloudpickle": seconds["cloudpickle"]}, ratio=0.67)


def one_gigabyte():
    made = "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.random.rand(2**24, 8), copy=False)"
    with kernel_in(Path.cwd()) as ours, kernel_in(Path.cwd()) as plain:
        ours.run("%load_ext notebook_tools")
        ours.run(made)
        plain.run(made)
        ours.run('%%tool --action read\ndef rows() -> int:\n    "Count."\n    return len(df)')
        before = int(ours.run(PEAK))
        yield publication(ours, "rows", "`publish()` over an unseeded 1 GB DataFrame")
        grown = int(ours.run(PEAK)) - before
        print(f"The kernel's peak memory grew by {grown} MB.")
        assert grown < 200
        cell = "df.iloc[0, 0] = 1; print(len(df))"
        row = race(
            "Any other cell, with that DataFrame",
            lambda: ours.run(cell),
            {"no extension": lambda: plain.run(cell)},
            check=f"{2**24}\n".__eq__,
            rounds=300,
        )
        row.limit = row.peers["no extension"] + 0.001
        yield row


def long_session():
    with kernel_in(Path.cwd()) as kernel:
        kernel.run("%load_ext notebook_tools\nimport math\nSEEN = {}")
        for n in range(2000):
            kernel.run(
                f"RATE_{n} = {n}\ndef helper_{n % 100}(x):\n    return math.ceil(x * RATE_{n})\n"
                f"SEEN[{n % 100}] = helper_{n % 100}(3)"
            )
        body = " + ".join(f"helper_{k}(x)" for k in range(0, 100, 5))
        kernel.run(f'%%tool\ndef total(x: int) -> int:\n    "Total."\n    return {body} + len(SEEN)')
        yield publication(kernel, "total", "`publish()` after 2,000 cells that each changed its dict")


def rows():
    yield from quick_start(250)
    yield from quick_start(200_000)
    yield from one_gigabyte()
    yield from long_session()
