"""The gallery: every tool and agent of a project."""

import os
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_tools.core.errors import UnknownToolError
from notebook_tools.core.extras import require
from notebook_tools.jupyter import session
from notebook_tools.jupyter.view import forms
from notebook_tools.jupyter.view.live import LiveRequests
from notebook_tools.store.project import project_root
from notebook_tools.tools.tool import Tool
from notebook_tools.tools.toolset import no_such_tool

if TYPE_CHECKING:
    from notebook_tools.jupyter.view.widget import View


class Gallery:
    """The drafts, published tools, installed tools and stock tools of a project. Display it, or take a tool by name.

    Args:
        root: A folder of the project; by default, the working directory.
    """

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        self.root = project_root(root)
        self._state = _state_of(self.root)

    @property
    def rows(self) -> list[dict[str, Any]]:
        """A dict for each tool: its `key`, `name`, `summary`, `status` and `action`, and a draft's `notebook`."""
        return list(self._state.current()["rows"])

    @property
    def widget(self) -> "View":
        """The ipywidget, to put in a layout of your own. All galleries of a project share it."""
        self._state.current()
        return self._state.view()

    def __getitem__(self, name: str) -> Tool:
        """The tool of this name or key. Another notebook's draft is available only if it needs nothing from there."""
        keys = {row["name"]: row["key"] for row in reversed(self.rows)} | {row["key"]: row["key"] for row in self.rows}
        if name not in keys:
            raise UnknownToolError(no_such_tool(name, keys))
        return self._state.requests.tool(name if keys[name].startswith("draft:") else keys[name])

    def __repr__(self) -> str:
        return forms.gallery_text(self._state.current())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        if not session.kernel_shell():
            return {}
        data = self._state.current()
        return {
            **self._state.view().forms(),
            "text/plain": forms.gallery_text(data),
            "text/html": forms.gallery_html(data),
        }


class _GalleryState:
    """What all galleries of one project have in common, so that running `%tools` again makes no new widget."""

    def __init__(self, root: Path) -> None:
        self.requests = LiveRequests(root)
        self._data: dict[str, Any] = {}
        self._view: View | None = None
        self.requests.session.watchers.append(self._update_view)

    def current(self) -> dict[str, Any]:
        self.requests.refresh()
        return self._listed()

    def view(self) -> "View":
        if self._view is None or self._view.closed:
            require("anywidget", "notebook")
            from notebook_tools.jupyter.view.widget import View

            self._view = View(self.requests, self._listed())
        return self._view

    def _listed(self) -> dict[str, Any]:
        if self._data.get("revision") != self.requests.revision():
            self._data = self.requests.gallery()
        return self._data

    def _update_view(self, _names: Collection[str]) -> None:
        if self._view is not None and self._view.data is not self._listed():
            self._view.data = self._data


_state_of = cache(_GalleryState)
