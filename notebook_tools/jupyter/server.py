"""The Jupyter Server extension behind the sidebar. It reads a project's files, and never runs a tool's code."""

import asyncio
from itertools import chain
from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import APIHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from tornado import web

from notebook_tools.store.drafts import drafts_path
from notebook_tools.store.project import REGISTRY_NAME, STATE_NAME, project_root


class GalleryHandler(APIHandler):
    """`POST notebook-tools/<request>`, with the `folder` whose project is meant and the request's `args`."""

    auth_resource = "contents"

    @web.authenticated
    async def post(self, op: str) -> None:
        await (self._change(op) if op == "discard" else self._read(op))

    @authorized(action="read")  # type: ignore[untyped-decorator]
    async def _read(self, op: str) -> None:
        await self._reply(op)

    @authorized(action="write")  # type: ignore[untyped-decorator]
    async def _change(self, op: str) -> None:
        await self._reply(op)

    async def _reply(self, op: str) -> None:
        match self.get_json_body():
            case {"folder": str(folder), "args": dict(args)}:
                top = Path(self.settings["server_root_dir"]).expanduser().resolve()
                # On a thread, since parsing a large registry must not hold up the kernels' messages.
                self.finish(await asyncio.to_thread(_answer, top, folder, op, args))
            case _:
                raise web.HTTPError(400, 'Send JSON of the form {"folder": "...", "args": {...}}.')


def _answer(top: Path, folder: str, op: str, args: dict[str, Any]) -> dict[str, Any]:
    from notebook_tools.jupyter.view.requests import Requests

    root = _project_within(top, folder)
    requests = Requests(root)
    if op != "gallery":
        return requests.answer(op, args)
    gallery = None if args.get("known") == requests.revision() else requests.gallery()
    return {"result": {"root": "/".join(root.relative_to(top).parts), "gallery": gallery}}


def _project_within(top: Path, folder: str) -> Path:
    """The project of a folder on the server. Neither may lie outside the server's root, by `..` or by a link."""
    try:
        start = (top / folder).resolve()
    except (OSError, ValueError, RuntimeError):
        raise web.HTTPError(400, "That is not the path of a folder.") from None
    if not start.is_relative_to(top):
        raise web.HTTPError(403, "That folder is outside this server's root.")
    root = project_root(start)
    read = chain(
        [root, root / REGISTRY_NAME, root / STATE_NAME, drafts_path(root)], root.glob(f"{STATE_NAME}/traces/*")
    )
    if not all(path.resolve().is_relative_to(top) for path in read):
        raise web.HTTPError(
            403,
            "This folder's project reaches outside the server's root, so the sidebar cannot show it. "
            "Start JupyterLab in the project's own folder, or run `%tools` in a notebook.",
        )
    return root


def _load_jupyter_server_extension(app: ServerApp) -> None:
    route = url_path_join(app.web_app.settings["base_url"], "notebook-tools", r"(\w+)")
    app.web_app.add_handlers(".*$", [(route, GalleryHandler)])  # type: ignore[no-untyped-call]


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
