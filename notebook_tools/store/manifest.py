"""The hand-written tables of `tools.toml`, validated: package, dependencies, runtimes, MCP servers and agents."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from notebook_tools.core.definition import ACTIONS
from notebook_tools.store.entry import RegistryError
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.store.tables import Check, TomlTable, one_of, shaped

STEP_BUDGETS = {"assisted": 10, "supervised": 25, "bounded_autonomous": 100, "long_autonomous": 500}
"""The model turns that each level of `autonomy` allows in one run."""

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
"""Matches `${NAME}`, by which an MCP server's settings refer to an environment variable."""

Rule = Mapping[str, tuple[str, ...]]
"""One rule under `[access]`: for each claim, the allowed values. A caller needs one of them for every claim."""

TABLES = ("package", "pip", "runtimes", "mcp_servers", "agents", "access")

_NAME = r"[A-Za-z0-9_-]{1,64}"
_GRANT = re.compile(rf"(?P<plain>{_NAME})|(?P<kind>pkg|mcp):(?P<owner>{_NAME})/(?P<tool>[\w.-]{{1,128}})", re.ASCII)

package_name_problem = shaped(
    r"[a-z0-9](?:[a-z0-9_-]{0,62}[a-z0-9])?",
    'lower-case letters and digits, joined by "-" or "_", 64 at most, such as "pdf-reader"',
)
_name_problem = shaped(_NAME, '1 to 64 letters, digits, "_" or "-"')
_python_problem = shaped(r"3\.\d+(?:\.\d+)?", 'a Python version, such as "3.12"')
_url_problem = shaped(r"https?://\S+", "an address that starts with http:// or https://", quote=False)


class ManifestError(RegistryError):
    """The hand-written tables of a registry have faults. The message lists them all."""


@dataclass(frozen=True)
class Package:
    """`[package]`. `include` and `exclude` are glob patterns that adjust which files are packed."""

    name: str
    version: str
    description: str = ""
    authors: tuple[str, ...] = ()
    license: str = ""
    python: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Runtime:
    """`[runtimes.NAME]`. With no `python`, the runtime has the caller's Python version."""

    python: str | None = None
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class McpServer:
    """`[mcp_servers.NAME]`: a `command` or a `url`. Its texts may name environment variables as `${NAME}`.

    `action` sets the action family of all its tools, overriding what the server declares.
    """

    command: str | None = None
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    action: str | None = None


@dataclass(frozen=True)
class Grant:
    """One item of `access`. `kind` is "pkg" or "mcp", with the package or server as `owner`; or empty for a name."""

    tool: str
    kind: str = ""
    owner: str = ""

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse a grant; None if `text` is not one."""
        found = _GRANT.fullmatch(text)
        return found and cls(found["plain"] or found["tool"], found["kind"] or "", found["owner"] or "")

    def __str__(self) -> str:
        return f"{self.kind}:{self.owner}/{self.tool}" if self.kind else self.tool


@dataclass(frozen=True)
class DeclaredAgent:
    """One `[[agents]]` table, with its `defaults`."""

    id: str
    name: str
    mission: str = ""
    examples: tuple[str, ...] = ()
    model: str | None = None
    access: tuple[Grant, ...] = ()
    autonomy: str = "assisted"

    @property
    def step_budget(self) -> int:
        return STEP_BUDGETS[self.autonomy]


@dataclass(frozen=True)
class Manifest:
    """The hand-written tables of a registry. `pip` is the list `[pip] packages`; `agents` is keyed by id."""

    package: Package | None = None
    pip: tuple[str, ...] = ()
    runtimes: Mapping[str, Runtime] = field(default_factory=dict)
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    agents: Mapping[str, DeclaredAgent] = field(default_factory=dict)
    access: Mapping[str, Rule] = field(default_factory=dict)

    @classmethod
    def of(cls, file: RegistryFile, only: Sequence[str] | None = None) -> "Manifest":
        """The manifest in a registry, or a `ManifestError`. `only` names the tables to read, if not all."""
        tables = file.tables if only is None else {name: file.tables[name] for name in only if name in file.tables}
        manifest, problems = check(tables)
        if problems:
            raise ManifestError(listed(str(file.path), problems))
        return manifest


def listed(subject: str, problems: Sequence[str]) -> str:
    """Format the problems of `subject` as one message, with bullets if there are several."""
    if len(problems) == 1:
        return f"{subject}: {problems[0]}"
    return f"{subject} has {len(problems)} problems:" + "".join(f"\n- {problem}" for problem in problems)


def check(tables: Mapping[str, Any]) -> tuple[Manifest, list[str]]:
    """Validate the tables. Returns as much of the manifest as is valid, and a message for each fault."""
    problems: list[str] = []
    top = TomlTable(tables, "", problems)
    top.allow(*TABLES, "format", "tools")
    pip = top.table("pip")
    pip.allow("packages")
    manifest = Manifest(
        package=_package(top.table("package")) if "package" in tables else None,
        pip=pip.texts("packages", _requirement_problem),
        runtimes=_by_name(top.table("runtimes"), _runtime, shaped(r"[\w.-]{1,64}", 'letters, digits, ".", "_" or "-"')),
        mcp_servers=_by_name(top.table("mcp_servers"), _mcp_server, _name_problem),
        agents=_agents(top.tables("agents")),
        access=_by_name(top.table("access"), _rule, lambda _: None),
    )
    return manifest, problems


def _by_name(parent: TomlTable, read: Callable[[TomlTable], Any], name_problem: Check) -> dict[str, Any]:
    for name in parent.values:
        if problem := name_problem(name):
            parent.report(name, f"has a name that {problem}")
    return {name: read(parent.table(name)) for name in parent.values}


def _rule(table: TomlTable) -> Rule:
    if not table.values:
        table.report(None, 'names no claim. Write one, such as { groups = "finance" }')
    return {claim: (value,) if isinstance(value, str) else table.texts(claim) for claim, value in table.values.items()}


def _package(table: TomlTable) -> Package:
    table.allow("name", "version", "description", "authors", "license", "python", "include", "exclude")
    table.require("name", "version")
    return Package(
        name=table.text("name", package_name_problem) or "",
        version=table.text("version", _version_problem) or "",
        description=table.text("description") or "",
        authors=table.texts("authors"),
        license=table.text("license") or "",
        python=table.text("python", _python_problem),
        include=table.texts("include", _pattern_problem),
        exclude=table.texts("exclude", _pattern_problem),
    )


def _runtime(table: TomlTable) -> Runtime:
    table.allow("python", "requirements", instead={"packages": "requirements", "dependencies": "requirements"})
    return Runtime(table.text("python", _python_problem), table.texts("requirements", _requirement_problem))


def _mcp_server(table: TomlTable) -> McpServer:
    table.allow("command", "args", "env", "url", "headers", "action")
    if table.is_table and ("command" in table.values) == ("url" in table.values):
        table.report(None, "needs either `command` or `url`, and not both")
    for key, needs, other in (("args", "command", "url"), ("env", "command", "url"), ("headers", "url", "command")):
        if key in table.values and other in table.values and needs not in table.values:
            table.report(key, f"goes with `{needs}`, not with `{other}`. Remove it")
    return McpServer(
        command=table.text("command", shaped(r"\S(?:.*\S)?", "the name or path of a program", quote=False)),
        args=table.texts("args"),
        env=table.text_table("env"),
        url=table.text("url", _url_problem),
        headers=table.text_table("headers"),
        action=table.text("action", one_of(ACTIONS)),
    )


def _agents(tables: Sequence[TomlTable]) -> dict[str, DeclaredAgent]:
    agents: dict[str, DeclaredAgent] = {}
    for table in tables:
        agent = _agent(table)
        if agent.id and agent.id in agents:
            table.report("id", f"is {agent.id!r}, as that of an earlier agent is. Rename one")
        agents.setdefault(agent.id, agent)
    return agents


def _agent(table: TomlTable) -> DeclaredAgent:
    settings = ("model", "access", "autonomy")
    misplaced = {key: f"defaults.{key}" for key in settings} | {"tools": "defaults.access"}
    table.allow("id", "name", "mission", "examples", "defaults", instead=misplaced)
    table.require("id")
    defaults = table.table("defaults")
    defaults.allow(*settings, instead={"tools": "access"})
    identifier = table.text("id", _name_problem) or ""
    grants = map(Grant.parse, dict.fromkeys(defaults.texts("access", _grant_problem)))
    return DeclaredAgent(
        id=identifier,
        name=table.text("name") or identifier,
        mission=(table.text("mission") or "").strip(),
        examples=table.texts("examples"),
        model=defaults.text("model"),
        access=tuple(filter(None, grants)),
        autonomy=defaults.text("autonomy", one_of(STEP_BUDGETS)) or "assisted",
    )


def _grant_problem(text: str) -> str | None:
    if Grant.parse(text):
        return None
    return f"must be a tool's name, pkg:<package>/<tool> or mcp:<server>/<tool>, not {text!r}"


def _version_problem(text: str) -> str | None:
    from packaging.version import InvalidVersion, Version

    try:
        Version(text)
    except InvalidVersion:
        return f'must be a version, such as "0.1.0", not {text!r}'
    return None if text == text.strip() else f"must have no spaces around it, unlike {text!r}"


def _requirement_problem(text: str) -> str | None:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement as error:  # the text itself is not quoted: an address in it may hold a password
        odd = next((character for character in text if not character.isascii()), None)
        reason = f"it holds the character {odd!a}" if odd else str(error).splitlines()[0]
        return f'must be one requirement, such as "pypdf==4.3.1" ({reason})'
    return None


def _pattern_problem(text: str) -> str | None:
    if not text.strip("./") or text.startswith("/") or ".." in text.split("/") or re.search(r"[\\:]", text):
        return f'must be a path or pattern inside the folder, with forward slashes, such as "data/*.csv", not {text!r}'
    return None
