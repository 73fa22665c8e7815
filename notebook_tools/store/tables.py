"""Reading TOML tables that people typed: each value is checked, and each fault is noted under its path.

Not pydantic models: listing or exporting a registry does not import pydantic, which would double its time.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

from notebook_tools.core.errors import did_you_mean

Check = Callable[[str], str | None]
"""Gives what is wrong with a text, as the rest of a sentence about it; None if nothing is."""


def shaped(pattern: str, wanted: str, *, quote: bool = True) -> Check:
    """A check that a text matches `pattern`. Without `quote`, the text is kept out of the message."""

    def check(text: str) -> str | None:
        if re.fullmatch(pattern, text, re.ASCII):
            return None
        return f"must be {wanted}" + (f", not {text[:80]!r}" if quote else "")

    return check


def one_of(choices: Collection[str]) -> Check:
    """A check that a text is among `choices`."""

    def check(text: str) -> str | None:
        if text in choices:
            return None
        return f"cannot be {text[:80]!r}.{did_you_mean(text, choices)} Use one of {', '.join(choices)}"

    return check


class TomlTable:
    """A table at `path`. A faulty value is added to `problems` and read as if it were absent."""

    def __init__(self, values: object, path: str, problems: list[str]) -> None:
        self._path, self._problems = path, problems
        self.is_table = isinstance(values, Mapping)
        self.values: Mapping[str, Any] = values if isinstance(values, Mapping) else {}
        if not self.is_table:
            header = re.sub(r"\[\d+\]", "", path)
            self.report(None, f"must be a table, written under [{header}]")

    def report(self, key: str | None, problem: str) -> None:
        """Note a fault of one key, or of the table itself."""
        self._problems.append(f"`{self._path if key is None else self._path_of(key)}` {problem}.")

    def allow(self, *keys: str, instead: Mapping[str, str] | None = None) -> None:
        """Refuse all other keys. `instead` says what is meant by keys that resemble none of these."""
        for key in self.values:
            if key not in keys:
                meant = (instead or {}).get(key) or _nearest(key, keys)
                self.report(key, f"is an unknown key. Did you mean `{meant}`? The keys here are {', '.join(keys)}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if self.is_table and key not in self.values:
                self.report(key, "is missing. Add it")

    def table(self, key: str) -> "TomlTable":
        return TomlTable(self.values.get(key, {}), self._path_of(key), self._problems)

    def tables(self, key: str) -> "list[TomlTable]":
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, Mapping) for item in items):
            self.report(key, f"must be a list of tables, each written under [[{key}]], with two brackets")
            return []
        return [TomlTable(item, f"{self._path_of(key)}[{index}]", self._problems) for index, item in enumerate(items)]

    def text(self, key: str, check: Check | None = None) -> str | None:
        return self._text(self.values[key], self._path_of(key), check) if key in self.values else None

    def texts(self, key: str, check: Check | None = None) -> tuple[str, ...]:
        items = self.values.get(key, [])
        if not isinstance(items, list):
            self.report(key, 'must be a list, such as ["a", "b"]')
            return ()
        found = (self._text(item, f"{self._path_of(key)}[{index}]", check) for index, item in enumerate(items))
        return tuple(text for text in found if text is not None)

    def text_table(self, key: str) -> dict[str, str]:
        table = self.table(key)
        return {name: text for name in table.values if (text := table.text(name)) is not None}

    def _text(self, value: object, path: str, check: Check | None) -> str | None:
        if not isinstance(value, str):
            problem: str | None = "must be text, in quotes"  # as a number, 3.10 would be 3.1
        elif not (problem := check(value) if check else None):
            return value
        self._problems.append(f"`{path}` {problem}.")
        return None

    def _path_of(self, key: str) -> str:
        spelt = key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key)
        return f"{self._path}.{spelt}" if self._path else spelt


def _nearest(key: str, keys: Collection[str]) -> str:
    return get_close_matches(key[:100].lower(), keys, n=1, cutoff=0)[0]
