"""`notebook-tools serve`: the published tools over MCP, and over plain HTTP."""

import argparse
import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from notebook_tools.cli.common import act_as_asked, add_identity_options, add_registry_option, note, print_json
from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import require
from notebook_tools.publishing.saved import warnings_about
from notebook_tools.server import client_settings as settings
from notebook_tools.server.endpoint import TOKEN_VARIABLE, Endpoint
from notebook_tools.server.published import Published, ToolSelection
from notebook_tools.store.project import environment, user_dir
from notebook_tools.store.registry_file import registry_path
from notebook_tools.store.tokens import tokens_path

_PORT = 8765
_FOR_HTTP = ("host", "port", "allow_origin", "issuer", "audience", "tokens", "replica")


def configure(parser: argparse.ArgumentParser) -> None:
    add_registry_option(parser)
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    parser.add_argument("--only", **names, help="serve only these tools; patterns such as 'sales_*' work")
    parser.add_argument("--exclude", **names, help="leave these tools out")
    parser.add_argument("--read-only", action="store_true", help="serve only the tools whose action is `read`")
    parser.add_argument("--installed", action="store_true", help="serve installed packages too, despite --registry")
    parser.add_argument("--cwd", metavar="FOLDER", help="change to this folder first")
    printing = f"print the JSON for an MCP client ({', '.join(settings.FILES)}), and exit"
    parser.add_argument("--print-config", nargs="?", const=True, metavar="CLIENT", help=printing)
    parser.add_argument("--log-values", action="store_true", help="also log each call's arguments and result, masked")
    add_identity_options(parser)
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--live", action="store_true", help="pass on the tools that a notebook of the project serves")
    other.add_argument("--connect", metavar="URL", help="pass on the tools of a server that runs over HTTP")
    http = parser.add_argument_group("HTTP", f"If {TOKEN_VARIABLE} is set, clients must send it as a bearer token.")
    http.add_argument("--http", action="store_true", help="serve over HTTP instead of stdio")
    http.add_argument("--host", help="the address (default: 127.0.0.1); any but a loopback one needs tokens")
    http.add_argument("--port", type=int, help=f"the port, or 0 for any free one (default: {_PORT})")
    http.add_argument("--allow-origin", action="append", metavar="ORIGIN", help="accept requests from this web origin")
    http.add_argument("--issuer", metavar="URL", help="accept the signed tokens of this OpenID provider")
    http.add_argument("--audience", metavar="NAME", help="what those tokens must have been made for")
    http.add_argument("--tokens", metavar="FILE", type=Path, help="the file that `notebook-tools token` keeps")
    http.add_argument(
        "--replica", action="store_true", default=None, help="one of several servers: refuse tools that keep state"
    )


def run(args: argparse.Namespace) -> int:
    if args.cwd:
        if not os.path.isdir(args.cwd):
            raise ToolError(f"There is no folder {args.cwd}. Correct --cwd.")
        os.chdir(args.cwd)
    path = registry_path(args.registry)
    if args.registry and not path.exists() and not os.path.isdir(args.registry):
        raise ToolError(f"There is no registry at {path}. Correct --registry, or publish a tool there first.")
    selection = ToolSelection(_names(args.only) if args.only else None, _names(args.exclude or []), args.read_only)
    installed = args.installed or args.registry is None
    source, endpoint = Published(path, selection, installed), _endpoint(args, path.parent)
    is_relay = args.live or args.connect
    if is_relay and (endpoint or selection != ToolSelection(exclude=[])):
        raise ToolError(
            "--live and --connect pass on all of another server's tools, over stdio. Drop the other options."
        )
    if args.print_config:
        source.tools()  # a client would hide a mistake in its log, so report it now
        _print_config(
            settings.DEFAULT_CLIENT if args.print_config is True else args.print_config, args, source, endpoint
        )
    elif is_relay:
        _relay(args.connect, path.parent)
    else:
        _serve(source, endpoint, args)
    return 0


def _names(words: list[str]) -> list[str]:
    return [name.strip() for word in words for name in word.split(",") if name.strip()]


def _endpoint(args: argparse.Namespace, root: Path) -> Endpoint | None:
    if not args.http:
        if given := [name for name in _FOR_HTTP if getattr(args, name) is not None]:
            raise ToolError(f"--{given[0].replace('_', '-')} is for HTTP. Add --http.")
        return None
    if args.person or args.claim:
        raise ToolError(
            "Over HTTP each caller's token says who they are. Drop --as, and run `notebook-tools token create`."
        )
    if args.tokens and (args.issuer or not args.tokens.is_file()):
        raise ToolError(
            "--tokens takes a file that `notebook-tools token create` has made, and does not go with --issuer."
        )
    token = environment(root).get(TOKEN_VARIABLE, "").strip() or None
    os.environ.pop(TOKEN_VARIABLE, None)  # tools and their child processes have no use for it
    port, tokens = _PORT if args.port is None else args.port, args.tokens or tokens_path(root)
    return Endpoint(args.host or "127.0.0.1", port, token, args.issuer, args.audience, tokens)


def _print_config(client: str, args: argparse.Namespace, source: Published, endpoint: Endpoint | None) -> None:
    """A desktop client starts its servers in another folder, so every path is absolute."""
    root, selection = source.path.parent, source.selection
    name = "".join(c if (c.isascii() and c.isalnum()) or c in "_-" else "-" for c in root.name).strip("-")
    name, speaks_http = name or "notebook-tools", settings.speaks_http(client)
    if args.live:
        if (live := settings.live_server_of(root)) is None and speaks_http:
            raise ToolError(f"No notebook of {root} is serving. Run `toolset.serve()` in one first.")
        config = settings.for_live_server(client, root, *(live or ("", "")))
    elif endpoint is not None and speaks_http:
        has_token = endpoint.needs_token and not endpoint.issuer  # with a provider, the client signs in by itself
        bearer = f"Bearer {settings.variable(client, TOKEN_VARIABLE)}" if has_token else None
        config = settings.for_url(client, name, endpoint.url, bearer)
    elif url := args.connect or (endpoint and endpoint.url):
        config = settings.for_command(client, name, ["--connect", url, "--cwd", str(root)])
    else:
        words = ["--registry", str(source.path), "--cwd", str(root)]
        words += ["--installed"] * source.installed + ["--read-only"] * selection.read_only
        for option, names in (("--only", selection.only), ("--exclude", selection.exclude or None)):
            words += [] if names is None else [f"{option}={','.join(names)}"]
        words += [f"--as={args.person}"] * bool(args.person) + [f"--claim={key}={value}" for key, value in args.claim]
        has_home = source.installed and os.environ.get("NOTEBOOK_TOOLS_HOME")
        variables = {"NOTEBOOK_TOOLS_HOME": str(user_dir().absolute())} if has_home else None
        config = settings.for_command(client, name, words, variables)
    print_json(config)
    if args.print_config is not True:
        note(f"Add this to {settings.FILES[client]}.")


def _relay(url: str | None, root: Path) -> None:
    require("mcp", "mcp")
    from notebook_tools.server import process
    from notebook_tools.server.protocol import ToolServer
    from notebook_tools.server.relay import Relayed, relayed_calls
    from notebook_tools.server.served_tools import ServedTools
    from notebook_tools.server.stdio import serve_stdio

    token = environment(root).get(TOKEN_VARIABLE, "").strip()
    source = Relayed(lambda: (url, f"Bearer {token}" if token else None) if url else settings.live_server_of(root))
    server = ToolServer(ServedTools(source), relayed_calls())
    process.run(partial(serve_stdio, server), server.calls)


@contextmanager
def _starting_up() -> Iterator[None]:
    """Pause garbage collection while the MCP SDK is imported, whose objects all stay. It saves a fifth of a launch."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _serve(source: Published, endpoint: Endpoint | None, args: argparse.Namespace) -> None:
    os.environ.setdefault("MPLBACKEND", "agg")  # or a tool that plots would open a window, and wait for it
    act_as_asked(args)
    with _starting_up():
        from notebook_tools.server.served_tools import ServedTools

        served = ServedTools(source)
        require("mcp", "mcp")
        from notebook_tools.server import process
        from notebook_tools.server.calls import Calls
        from notebook_tools.server.monitoring import Monitor, export_spans
        from notebook_tools.server.protocol import ToolServer
        from notebook_tools.server.readiness import never_callable
        from notebook_tools.server.stdio import serve_stdio, shut_stdin

        export_spans()
        server = ToolServer(served, Calls(process.executor_for, Monitor(logs_calls=True, logs_values=args.log_values)))
    count = len(served.offer.listed)
    serving = f"Serving {count} tool{'s' * (count != 1)} from {source.path}"
    for tool in source.served:
        for warning in warnings_about(tool.entry, tool.root, snapshots_only=True):
            note(f"warning: tool {tool.name!r}: {warning}")
    knows_callers = endpoint.knows_callers if endpoint else bool(args.person)
    remedy = "give --issuer, or run `notebook-tools token create NAME`" if endpoint else "give --as NAME"
    for warning in never_callable(served.offer, knows_callers=knows_callers, remedy=remedy):
        note(f"warning: {warning}")
    if endpoint is None:
        note(f"{serving} over stdio.")
        process.run(partial(serve_stdio, server), server.calls)
        return
    from notebook_tools.server.http import HttpServer

    http = HttpServer(server, endpoint, args.allow_origin or [])
    shut_stdin()
    note(f"{serving} at {http.endpoint.url}{' (token required)' if endpoint.needs_token else ''}")
    process.run(partial(http.run_as_service, note, is_replica=bool(args.replica)), server.calls, drains=True)
