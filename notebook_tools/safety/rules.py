"""Rules as data: the built-in ones under `data/`, and a project's own in its `safety.toml`."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from notebook_tools.core.definition import ACTIONS
from notebook_tools.core.errors import ToolError
from notebook_tools.safety import marks

RULES_FILE = "safety.toml"
ACCESSES = ("read", "search", "write", "move", "delete", "wipe", "chmod")

_DATA = Path(__file__).parent / "data"
_TEXT_KEYS = ("id", "message", "category", "action", "arguments", "unless", "path", "sql")
_LIST_KEYS = ("commands", "calls", "imports", "access")
_SUBJECTS = ("commands", "calls", "imports", "path", "sql")


@cache
def data(name: str) -> dict[str, Any]:
    """One of the built-in tables."""
    return tomllib.loads((_DATA / f"{name}.toml").read_text(encoding="utf-8"))


def pattern(source: str) -> re.Pattern[str]:
    """Compile a rule's regular expression, in which `<name>` stands for a mark or an entry of `patterns.toml`."""
    return re.compile(_expand(source), re.IGNORECASE | re.DOTALL)


def _expand(source: str) -> str:
    named = data("patterns") | marks.BY_NAME | {"marked": f"[{marks.ALL}]"}

    def entry(match: re.Match[str]) -> str:
        found = named.get(match[1])
        if found is None:
            return match[0]
        return f"(?:{_expand(found if isinstance(found, str) else '|'.join(found))})"

    return re.sub(r"<(\w+)>", entry, source)


def names(entries: str | Iterable[str]) -> list[str]:
    """A list of names, which the built-in tables write as one string."""
    return entries.split() if isinstance(entries, str) else list(entries)


class Rule:
    """A weighted pattern. A rule with no subject matches nothing: the analysis raises it by its id."""

    def __init__(self, table: dict[str, Any]) -> None:
        self.id: str = table["id"]
        self.weight: int = table["weight"]
        self.message: str = table["message"]
        self.category: str = table.get("category", "project")
        self.action: str | None = table.get("action")
        self.subjects = {kind: names(table.get(kind, ())) for kind in ("commands", "calls", "imports")}
        self.subjects["path"] = names(table.get("access", ACCESSES)) if "path" in table else []
        self.subjects["sql"] = ["*"] if "sql" in table else []
        self._wanted = pattern(table.get("path") or table.get("sql") or table.get("arguments", ""))
        self._unless = pattern(table["unless"]) if "unless" in table else None

    def matches(self, text: str) -> bool:
        """Whether the arguments, path or statement is one that this rule is about."""
        return bool(self._wanted.search(text)) and not (self._unless and self._unless.search(text))


class Rules:
    """A set of rules, indexed by what they are about."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = sorted(rules, key=lambda rule: -rule.weight)
        self.by_id = {rule.id: rule for rule in self._rules}
        self.about = lru_cache(maxsize=8192)(self._about)
        self._globs: dict[str, list[tuple[Rule, re.Pattern[str]]]] = {
            kind: [(rule, globs(rule.subjects[kind])) for rule in self._rules if rule.subjects[kind]]
            for kind in _SUBJECTS
        }

    def _about(self, kind: str, name: str) -> list[Rule]:
        """The rules for one command, call, import or kind of file access, heaviest first."""
        return [rule for rule, subjects in self._globs[kind] if subjects.fullmatch(name)]

    @staticmethod
    def load(file: Path | str | None = None) -> "Rules":
        """The built-in rules, with those of `file` added."""
        if file is None:
            return _built_in()
        try:
            return _with_project(Path(file).read_text(encoding="utf-8-sig"), str(file))
        except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise ToolError(f"Cannot read the scanner rules in {file}: {error}") from None

    @staticmethod
    def of_project(root: Path) -> "Rules":
        """The built-in rules, with those of the project's `safety.toml` if it has one."""
        file = root / RULES_FILE
        return Rules.load(file if file.exists() else None)


def globs(entries: Iterable[str]) -> re.Pattern[str]:
    """One regular expression that matches any of these names, in which `*` stands for any text."""
    return re.compile("|".join(re.escape(entry).replace(r"\*", ".*") for entry in entries))


@cache
def _built_in() -> Rules:
    files = ("rules_files", "rules_code", "rules_system", "rules_services")
    return Rules(Rule(table) for name in files for table in data(name)["rules"])


@lru_cache(maxsize=16)
def _with_project(text: str, file: str) -> Rules:
    document = tomllib.loads(text)
    tables = document.pop("rules", [])
    if document or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ToolError(f"{file} may hold only [[rules]] tables.")
    rules = dict(_built_in().by_id)
    problems = []
    for number, table in enumerate(tables, 1):
        faults = _faults(table, rules)
        problems += [f"rule {table.get('id', number)!r}: {fault}" for fault in faults]
        if not faults:
            rules[table["id"]] = Rule(table)
    if problems:
        raise ToolError(f"{file} has rules that cannot be used:\n- " + "\n- ".join(problems))
    return Rules(rules.values())


def _faults(table: dict[str, Any], taken: dict[str, Rule]) -> list[str]:
    """All that is wrong with a project's rule. A misspelt rule must not silently match nothing."""
    keys = (*_TEXT_KEYS, *_LIST_KEYS, "weight")
    faults = [f"unknown key {key!r}; the keys are {', '.join(keys)}" for key in table if key not in keys]
    faults += [f"{key} is missing" for key in ("id", "weight", "message") if key not in table]
    faults += [f"{key} must be text" for key in _TEXT_KEYS if not isinstance(table.get(key, ""), str)]
    faults += [f"{key} must be a list of names" for key in _LIST_KEYS if not _is_names(table.get(key, []))]
    if type(table.get("weight", 0)) is not int or table.get("weight", 0) < 0:
        faults.append("weight must be a whole number, 0 or more")
    if faults:
        return faults
    if table["id"] in taken:
        faults.append("this id is taken; choose another")
    if not any(table.get(key) for key in _SUBJECTS):
        faults.append(f"say what it matches, with one of {', '.join(_SUBJECTS)}")
    if sum(key in table for key in ("arguments", "path", "sql")) > 1:
        faults.append("give only one of arguments, path and sql")
    if not set(names(table.get("access", []))) <= set(ACCESSES):
        faults.append(f"access takes {', '.join(ACCESSES)}")
    if table.get("action", "read") not in ACTIONS:
        faults.append(f"action is one of {', '.join(ACTIONS)}")
    for key in ("arguments", "unless", "path", "sql"):
        try:
            pattern(table.get(key, ""))
        except re.error as error:
            faults.append(f"{key} is not a regular expression: {error.msg}")
    return faults


def _is_names(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value))
