"""`run`: a declared agent becomes an `Agent` that reaches what it is granted, and nothing else."""

import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_tools.core.errors import ToolError, did_you_mean
from notebook_tools.packages.checks import is_foreign, no_such_server
from notebook_tools.publishing.registry import Registry
from notebook_tools.store.installed import PackageContents, installed_package, installed_packages
from notebook_tools.store.manifest import (
    VARIABLE,
    DeclaredAgent,
    Grant,
    Manifest,
    ManifestError,
    McpServer,
    check,
    listed,
)
from notebook_tools.store.project import environment
from notebook_tools.store.registry_file import RegistryFile, RegistryPath
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import Toolset
from notebook_tools.workers.environments import build
from notebook_tools.workers.installed import InstalledTool, package_environment, prefixed_name

if TYPE_CHECKING:
    from notebook_tools.agents import Agent


@dataclass(frozen=True)
class _AgentHome:
    """Where an agent is declared: the project, or an installed package."""

    file: RegistryFile
    manifest: Manifest
    installed: bool

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.file)

    @property
    def package(self) -> PackageContents | None:
        """The package in whose environment the agent's `pkg:` tools and MCP servers run; None if they need none."""
        package = self.manifest.package
        own_environment = package and (self.installed or self.manifest.pip or package.python)
        return PackageContents(self.file, self.manifest, package) if package and own_environment else None


@contextmanager
def declared_agent(name: str, model: object = None, registry: RegistryPath = None) -> Iterator["Agent"]:
    """The agent with this id, of the project or else of an installed package. Its MCP servers stop with the block.

    `pkg:<package>/<id>` names an installed package's agent. `model`, if given, replaces the declared model.
    """
    from notebook_tools.agents import Agent

    project = RegistryFile.read(registry)
    home, declared = _find(name, project)
    with ExitStack() as servers:
        try:
            own = home.package if home.installed or _names_its_package(declared, home) else None
            tools = [_tool(grant, home, own, project.root) for grant in declared.access if grant.kind != "mcp"]
            tools += _server_tools(declared, home, {tool.name for tool in tools}, project.root, servers)
        except ToolError as error:
            raise ToolError(f"The agent {declared.id!r} cannot have all that its `access` grants. {error}") from None
        yield Agent(
            name=declared.id,
            model=model or declared.model,
            tools=tools,
            mission=declared.mission,
            max_steps=declared.step_budget,
            root=project.root,
        )


def _find(name: str, project: RegistryFile) -> tuple[_AgentHome, DeclaredAgent]:
    manifest, problems = check(project.tables)
    installed = {
        f"pkg:{package.name}/{agent.id}": (_AgentHome(package.file, package.manifest, True), agent)
        for package in installed_packages()
        for agent in package.manifest.agents.values()
    }
    matches = [key for key, (_, agent) in installed.items() if name in (key, agent.id)]
    if problems and (name in manifest.agents or not matches):
        raise ManifestError(listed(str(project.path), problems))
    if name in manifest.agents:
        return _AgentHome(project, manifest, False), manifest.agents[name]
    if len(matches) == 1:
        return installed[matches[0]]
    if matches:
        raise ToolError(f"Several installed packages have an agent {name!r}. Write {' or '.join(matches)}.")
    known = list(dict.fromkeys([*manifest.agents, *(agent.id for _, agent in installed.values())]))
    advice = f"The agents are: {', '.join(known)}." if known else "Declare one under [[agents]], or install a package."
    if os.path.isfile(os.path.join(name, project.path.name)):
        advice += f" For the agents of the folder {name}, add `--registry {name}`."
    where = f"in {project.path} or an installed package"
    raise ToolError(f"There is no agent {name!r} {where}.{did_you_mean(name, known)} {advice}")


def _names_its_package(agent: DeclaredAgent, home: _AgentHome) -> bool:
    """Whether the agent is granted a tool of its own package as `pkg:...`.

    If so, all of that package's tools run in its environment, however granted, so that they share state.
    """
    return any(grant.kind == "pkg" and not is_foreign(grant, home.manifest) for grant in agent.access)


def _tool(grant: Grant, home: _AgentHome, own: PackageContents | None, root: Path) -> Tool:
    from notebook_tools.agents.resolve import resolve
    from notebook_tools.builtin import stock_tools

    if is_foreign(grant, home.manifest):
        return InstalledTool(installed_package(grant.owner), grant.tool, project=root)
    if grant.kind == "pkg" or grant.tool in home.file.entries:
        return InstalledTool(own, grant.tool, project=root) if own else home.registry[grant.tool]
    if home.installed:  # a name in someone else's manifest never means a tool of this project
        return Toolset(stock_tools())[grant.tool]
    return resolve([grant.tool], root)[0]


def _server_tools(
    agent: DeclaredAgent, home: _AgentHome, taken: set[str], root: Path, servers: ExitStack
) -> list[Tool]:
    """The granted tools of MCP servers. If a name would clash, all of that server's tools get its name as a prefix."""
    grants = [grant for grant in agent.access if grant.kind == "mcp"]
    uses = Counter([*taken, *(_as_tool_name(grant.tool) for grant in grants)])
    tools = []
    for name in dict.fromkeys(grant.owner for grant in grants):
        if name not in home.manifest.mcp_servers:
            raise ToolError(no_such_server(name, home.manifest))
        server, wanted = home.manifest.mcp_servers[name], [grant.tool for grant in grants if grant.owner == name]
        prefix = prefixed_name(name, "") if any(uses[_as_tool_name(tool)] > 1 for tool in wanted) else ""
        connected = servers.enter_context(_connect(name, server, home, environment(root), prefix))
        offered = {getattr(tool, "remote_name", tool.name): tool for tool in connected}
        for tool in wanted:
            if tool not in offered:
                others = f"{did_you_mean(tool, offered)} It has: {', '.join(offered) or 'none'}."
                raise ToolError(f"The MCP server {name!r} has no tool {tool!r}.{others}")
            if server.action:
                offered[tool].action = server.action
            tools.append(offered[tool])
    return tools


def _as_tool_name(remote_name: str) -> str:
    return remote_name.replace(".", "_")


@contextmanager
def _connect(
    name: str, server: McpServer, home: _AgentHome, variables: Mapping[str, str], prefix: str
) -> Iterator[Toolset]:
    def value_of(found: re.Match[str]) -> str:
        if found[1] not in variables:
            raise ToolError(f"The MCP server {name!r} needs the variable {found[1]}. Set it, or put it in .env.")
        return variables[found[1]]

    def filled(text: str) -> str:
        return VARIABLE.sub(value_of, text)

    if server.command is None:
        headers = {key: filled(text) for key, text in server.headers.items()}
        connection = Toolset.from_mcp(filled(server.url or ""), headers=headers, prefix=prefix)
    else:
        env = {key: filled(text) for key, text in server.env.items()}
        arguments = [filled(text) for text in server.args]
        command = [_program(filled(server.command), home), *arguments]
        connection = Toolset.from_mcp(command, env=env, cwd=home.file.root, prefix=prefix)
    with connection:
        yield connection


def _program(command: str, home: _AgentHome) -> str:
    """The path of an MCP server's program. A bare name such as `python` is sought first in the tools' environment."""
    if os.path.dirname(command):
        return str(home.file.root / command)
    interpreter = build(package_environment(home.package)) if home.package else Path(sys.executable)
    return shutil.which(command, path=interpreter.parent) or command
