"""What `agent.chat()` shows."""

from typing import Any

from notebook_tools.agents.chat import Chat
from notebook_tools.core.extras import require
from notebook_tools.jupyter import session
from notebook_tools.jupyter.view.live import LiveRequests


def mimebundle(chat: Chat) -> dict[str, Any]:
    """The chat's MIME bundle. The widget's state, which a notebook may save, holds nothing of the conversation."""
    if not session.kernel_shell():
        return {}
    require("anywidget", "notebook")
    from notebook_tools.jupyter.view.widget import View

    requests = LiveRequests(chat.agent.root)
    requests.chats.add({"agent": chat.agent.name}, chat)
    note = "A chat was here. It is not saved with the notebook; run this cell to start one."
    return {**View(requests, {"agent": chat.agent.name}).forms(), "text/html": f"<p><i>{note}</i></p>"}
