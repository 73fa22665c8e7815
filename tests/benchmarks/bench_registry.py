"""`notebook-tools list` in a new process, and one `publish()`, as the registry grows. No peer has a registry."""

import itertools
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from notebook_tools import NativePy
from notebook_tools.publishing.status import entry_for
from notebook_tools.store.registry_file import RegistryFile, editing
from tests.benchmarks.harness import race

SOURCE = '''\
from typing import Annotated, Literal

RATES = {{"de": 0.19, "fr": 0.2, "it": 0.22}}


def with_tax(amount: float, country: str) -> float:
    return round(amount * (1 + RATES[country]), 2)


def quote(
    amount: Annotated[float, "The net amount"],
    country: Literal["de", "fr", "it"] = "de",
    count: Annotated[int, "How many are ordered"] = 1,
) -> float:
    """The price of an order, with tax and shipping."""
    return with_tax(amount * count, country) + {shipping}
'''
LIMITS = {1000: (0.3, 1.5)}


def quote(shipping):
    return NativePy.createFromPySrc(SOURCE.format(shipping=shipping), "quote")


def rows():
    for count in (10, 1000, 10_000):
        path = Path(f"project_{count}", "tools.toml").resolve()
        entry = entry_for(quote(0), path.parent)
        with editing(path) as file:
            file.replace_all(replace(entry, name=f"quote_{n}", target="quote") for n in range(count - 1))
            file.put(entry)
        yield from rows_for(path, count)


def rows_for(path, count):
    listing, publishing = LIMITS.get(count, (None, None))
    command = [sys.executable, "-m", "notebook_tools", "list", "--registry", path]
    yield race(
        f"`list`, new process, {count:,} tools",
        lambda: subprocess.run(command, capture_output=True, text=True).stdout,
        check=lambda text: text.count("\n") == count + 1,
        limit=listing,
        rounds=7,
    )
    versions = itertools.count(2)

    def publish():
        """Each is a real change, to a file that this process has not parsed yet."""
        quote(version := next(versions)).publish(path)
        return version

    yield race(
        f"One `publish()`, {count:,} tools",
        publish,
        check=lambda version: f'name = "quote"\nversion = {version}\n' in path.read_text(),
        limit=publishing,
        rounds=5,
    )
    assert len(RegistryFile.read(path).entries) == count
