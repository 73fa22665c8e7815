"""The Jupyter Server extension behind the sidebar. It reads a project's files, and never runs a tool's code."""

import asyncio
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from tornado import web

from notebook_tools.core.errors import ToolError
from notebook_tools.store.drafts import drafts_path, rename_in_drafts
from notebook_tools.store.edits import edits_path, rename_in_edits
from notebook_tools.store.project import REGISTRY_NAME, STATE_NAME, project_root

if TYPE_CHECKING:
    from notebook_tools.jupyter.view.requests import Requests

_CHANGING = ("discard", "unpublish", "begin_editing")


class GalleryHandler(APIHandler):
    """`POST notebook-tools/<request>`, with its `args`, the `folder` whose project is meant, and any `notebook`."""

    auth_resource = "contents"

    @web.authenticated
    async def post(self, op: str) -> None:
        await (self._change(op) if op in _CHANGING else self._read(op))

    @authorized(action="read")  # type: ignore[untyped-decorator]
    async def _read(self, op: str) -> None:
        await self._reply(op)

    @authorized(action="write")  # type: ignore[untyped-decorator]
    async def _change(self, op: str) -> None:
        await self._reply(op)

    async def _reply(self, op: str) -> None:
        match self.get_json_body():
            case {"folder": str(folder), "args": dict(args), **rest}:
                notebook = str(rest.get("notebook") or "")
                server_root = Path(self.settings["server_root_dir"]).expanduser().resolve()
                # On a thread, since parsing a large registry must not hold up the kernels' messages.
                self.finish(await asyncio.to_thread(_answer, server_root, folder, notebook, op, args))
            case _:
                raise web.HTTPError(400, 'Send JSON of the form {"folder": "...", "args": {...}}.')


def _answer(server_root: Path, folder: str, notebook: str, op: str, args: dict[str, Any]) -> dict[str, Any]:
    from notebook_tools.jupyter.view.requests import Requests

    root = _project_within(server_root, folder)
    requests = Requests(root, _in_project(server_root / notebook, root) if notebook else None)
    if op == "locate":
        return _locate(requests, server_root, **args)
    if op != "gallery":
        return requests.answer(op, args)
    gallery = None if args.get("known") == requests.revision() else requests.gallery()
    return {"result": {"root": "/".join(root.relative_to(server_root).parts), "gallery": gallery}}


def _in_project(path: Path, root: Path) -> str | None:
    return path.resolve().relative_to(root).as_posix() if path.resolve().is_relative_to(root) else None


def _locate(requests: "Requests", server_root: Path, key: str, unsaved: dict[str, list[str]]) -> dict[str, Any]:
    """Answer a request for the location of a tool's cell. Paths in and out are relative to the server's root."""
    from notebook_tools.jupyter.view.locating import locate

    named = {name: cells for path, cells in unsaved.items() if (name := _in_project(server_root / path, requests.root))}
    try:
        notebook, cell = locate(requests.item(key), named)
    except ToolError as error:
        return {"error": str(error)}
    return {"result": {"path": (requests.root / notebook).relative_to(server_root).as_posix(), "cell": cell}}


def _follow_rename(server_root: Path, source: str, target: str) -> None:
    """Update the drafts and edits of a renamed notebook or folder, so a new notebook of the old name gets none."""
    old, new = server_root / source.strip("/"), server_root / target.strip("/")
    with suppress(ToolError, web.HTTPError):
        root = _project_within(server_root, str(old.parent))

        def renamed(notebook: str) -> str:
            path = root / notebook
            return (path.is_relative_to(old) and _in_project(new / path.relative_to(old), root)) or notebook

        rename_in_drafts(root, renamed)
        rename_in_edits(root, renamed)


def _project_within(server_root: Path, folder: str) -> Path:
    """The project of a folder on the server. Neither may lie outside the server's root, by `..` or by a link."""
    try:
        start = (server_root / folder).resolve()
    except (OSError, ValueError, RuntimeError):
        raise web.HTTPError(400, "That is not the path of a folder.") from None
    if not start.is_relative_to(server_root):
        raise web.HTTPError(403, "That folder is outside this server's root.")
    root = project_root(start)
    read = chain(
        [root, root / REGISTRY_NAME, root / STATE_NAME, drafts_path(root), edits_path(root)],
        root.glob(f"{STATE_NAME}/traces/*"),
    )
    if not all(path.resolve().is_relative_to(server_root) for path in read):
        raise web.HTTPError(
            403,
            "This folder's project reaches outside the server's root, so the sidebar cannot show it. "
            "Start JupyterLab in the project's own folder, or run `%tools` in a notebook.",
        )
    return root


def _load_jupyter_server_extension(app: ServerApp) -> None:
    route = url_path_join(app.web_app.settings["base_url"], "notebook-tools", r"(\w+)")
    app.web_app.add_handlers(".*$", [(route, GalleryHandler)])  # type: ignore[no-untyped-call]

    async def on_change(logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        if data["action"] == "rename":
            await asyncio.to_thread(_follow_rename, Path(app.root_dir).resolve(), data["source_path"], data["path"])

    app.contents_manager.event_logger.add_listener(schema_id=app.contents_manager.event_schema_id, listener=on_change)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
