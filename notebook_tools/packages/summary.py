"""What a package brings, as its user should see it before it is installed."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from notebook_tools.core.errors import ToolError
from notebook_tools.core.plain_text import opening, printable
from notebook_tools.packages.checks import foreign_grant_problems
from notebook_tools.packages.installing import Release
from notebook_tools.publishing.saved import described
from notebook_tools.store.installed import installed_package
from notebook_tools.store.manifest import VARIABLE, McpServer

_LONGEST_DESCRIPTION = 80


def summary(release: Release) -> dict[str, Any]:
    """A release as JSON data. `variables` are the environment variables that a tool or a server is given."""
    package, replaces = release.contents, None
    with suppress(ToolError):
        replaces = installed_package(package.name).version
    return {
        "name": package.name,
        "version": package.version,
        "description": package.package.description,
        "replaces": replaces,
        "tools": [
            {key: getattr(entry, key) for key in ("name", "action", "description", "runtime")}
            | {"variables": [injection.env for injection in entry.inject if injection.env]}
            for entry in package.entries.values()
        ],
        "agents": [
            {"id": agent.id, "model": agent.model, "autonomy": agent.autonomy, "access": list(map(str, agent.access))}
            for agent in package.manifest.agents.values()
        ],
        "mcp_servers": [_server(name, server) for name, server in package.manifest.mcp_servers.items()],
        "saved_values": list(described(each for entry in package.entries.values() for each in entry.saved)),
        "dependencies": release.dependencies(),
        "notes": [f"For now, {problem}" for problem in foreign_grant_problems(package.manifest)],
    }


def _server(name: str, server: McpServer) -> dict[str, Any]:
    command = [server.command, *server.args] if server.command else None
    texts = [*(command or ()), server.url or "", *server.env.values(), *server.headers.values()]
    variables = sorted({variable for text in texts for variable in VARIABLE.findall(text)})
    settings = {"command": command, "env": dict(server.env), "url": server.url, "action": server.action}
    return {"name": name, **settings, "variables": variables}


def summary_text(data: dict[str, Any]) -> str:
    """The data from `summary` as text for a terminal."""
    return "\n".join(map(printable, _lines(data)))


def _lines(data: dict[str, Any]) -> Iterator[str]:
    yield f"{data['name']} {data['version']}" + (f" (replaces {data['replaces']})" if data["replaces"] else "")
    if data["description"]:
        yield f"  {opening(data['description'], _LONGEST_DESCRIPTION)}"
    sections = {
        "Tools": _tool_lines(data["tools"]),
        "Agents": _agent_lines(data["agents"]),
        "MCP servers": _server_lines(data["mcp_servers"]),
        "Dependencies": data["dependencies"],
    }
    if data["saved_values"]:
        sections["Saved values"] = data["saved_values"]
    for title, section in sections.items():
        lines = list(section)
        yield f"{title}:" if lines else f"{title}: none"
        yield from (f"  {line}" for line in lines)
    yield from data["notes"]


def _tool_lines(tools: list[dict[str, Any]]) -> Iterator[str]:
    name_width, action_width = (max((len(tool[key]) for tool in tools), default=0) for key in ("name", "action"))
    for tool in tools:
        about = opening(tool["description"], _LONGEST_DESCRIPTION)
        yield f"{tool['name']:{name_width}}  {tool['action']:{action_width}}  {about}".rstrip()
        if tool["runtime"]:
            yield f"  runs in {tool['runtime']}"
        yield from _variable_lines(tool)


def _agent_lines(agents: list[dict[str, Any]]) -> Iterator[str]:
    for agent in agents:
        yield f"{agent['id']} ({', '.join(filter(None, [agent['autonomy'], agent['model']]))})"
        yield f"  reaches {', '.join(agent['access']) or 'nothing'}"


def _server_lines(servers: list[dict[str, Any]]) -> Iterator[str]:
    for server in servers:
        settings = "".join(f"{name}={shlex.quote(value)} " for name, value in server["env"].items())
        yield f"{server['name']}: " + (server["url"] or settings + shlex.join(server["command"]))
        if server["action"]:
            yield f"  its tools count as {server['action']}"
        yield from _variable_lines(server)


def _variable_lines(item: dict[str, Any]) -> Iterator[str]:
    if item["variables"]:
        yield f"  is given your {', '.join(item['variables'])}"
