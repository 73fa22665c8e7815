"""Gathering a tool from a long session, and refusing a large value."""

import itertools
from pathlib import Path

from notebook_tools.publishing.portable import GatherError, make_portable
from notebook_tools.source.cells import listing

from tests.benchmarks.harness import race
from tests.publishing.shells import run, shell_here, start

CELL = """\
import math
RATES_{n} = {{"de": 0.19, "fr": 0.2}}  # VAT
def helper_{k}(amount):
    return math.ceil(amount * (1 + RATES_{n}["de"]))
totals = [helper_{k}(amount) for amount in range(3)]
RATES["{k}"] = totals[-1]
"""
TOOL = f"""\
@tool
def total(amount: int) -> int:
    "Total."
    return {" + ".join(f"helper_{k}(amount)" for k in range(0, 100, 5))} + len({{table}})
"""


def gathered(shell, cold=False):
    if cold:
        listing.cache_clear()
    try:
        return make_portable(shell.user_ns["total"], Path.cwd()).source
    except GatherError as error:
        return error.names


def rows():
    with shell_here() as shell:
        start(shell)
        run(shell, "RATES = {}\nFEW = {}", *(CELL.format(n=n, k=n % 100) for n in range(2000)))
        jobs = {"FEW": "20 helpers, each defined 20 times", "RATES": "the same, and a dict that every cell changed"}
        for (table, job), cold in itertools.product(jobs.items(), (True, False)):
            run(shell, TOOL.replace("{table}", table))
            yield race(
                f"Gather from 2,000 cells: {job}" + ("" if cold else ", again"),
                lambda cold=cold: gathered(shell, cold),
                check=lambda source: "RATES_1995 = " in source and "RATES_1895" not in source,
                limit=1.5,
                rounds=3,
            )
        run(shell, "import numpy as np, pandas as pd\ndf = pd.DataFrame(np.ones((1 << 24, 8)), copy=False)")
        run(shell, TOOL.replace("{table}", "df"))
        yield race("The same, refusing a 1 GB DataFrame", lambda: gathered(shell), check=("df",).__eq__, rounds=3)
