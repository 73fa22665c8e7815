"""The functions of upper layers that lower ones call: `tool.publish()`, `toolset.serve()`, runtimes, rich display.

This is the only way up. Each is imported when it is first used, so no module needs one above it in order to load.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from notebook_tools.interop.export import export as export_tools
    from notebook_tools.interop.mcp.client import from_mcp
    from notebook_tools.interop.respond import arespond, respond
    from notebook_tools.jupyter.card import mimebundle as card_mimebundle
    from notebook_tools.jupyter.chat import mimebundle as chat_mimebundle
    from notebook_tools.jupyter.evaluation import comparison_html, progress_bar, report_html
    from notebook_tools.jupyter.session import start as start_session
    from notebook_tools.jupyter.timeline import show_finished
    from notebook_tools.jupyter.timeline import watcher as timeline_watcher
    from notebook_tools.publishing.publish import publish, unpublish
    from notebook_tools.server.live import serve
    from notebook_tools.tools.toolset import Toolset
    from notebook_tools.workers.making import (
        implementation_in_runtime,
        interpreter_for,
        remote_tool,
        runner_for,
        stored_runner,
    )

__all__ = [
    "Toolset",
    "arespond",
    "card_mimebundle",
    "chat_mimebundle",
    "comparison_html",
    "export_tools",
    "from_mcp",
    "implementation_in_runtime",
    "interpreter_for",
    "progress_bar",
    "publish",
    "remote_tool",
    "report_html",
    "respond",
    "runner_for",
    "serve",
    "show_finished",
    "start_session",
    "stored_runner",
    "timeline_watcher",
    "unpublish",
]

_HOMES = {
    "Toolset": "tools.toolset:Toolset",
    "arespond": "interop.respond:arespond",
    "card_mimebundle": "jupyter.card:mimebundle",
    "chat_mimebundle": "jupyter.chat:mimebundle",
    "comparison_html": "jupyter.evaluation:comparison_html",
    "export_tools": "interop.export:export",
    "from_mcp": "interop.mcp.client:from_mcp",
    "implementation_in_runtime": "workers.making:implementation_in_runtime",
    "interpreter_for": "workers.making:interpreter_for",
    "progress_bar": "jupyter.evaluation:progress_bar",
    "publish": "publishing.publish:publish",
    "remote_tool": "workers.making:remote_tool",
    "report_html": "jupyter.evaluation:report_html",
    "respond": "interop.respond:respond",
    "runner_for": "workers.making:runner_for",
    "serve": "server.live:serve",
    "show_finished": "jupyter.timeline:show_finished",
    "start_session": "jupyter.session:start",
    "stored_runner": "workers.making:stored_runner",
    "timeline_watcher": "jupyter.timeline:watcher",
    "unpublish": "publishing.publish:unpublish",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = resolve_name(f"notebook_tools.{_HOMES[name]}")
        return value
