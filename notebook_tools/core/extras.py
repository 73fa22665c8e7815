"""Importing the optional parts, with the install command for one that is missing."""

import json
import sys
from importlib import import_module
from types import ModuleType

from notebook_tools.core.errors import ToolError

DISTRIBUTION = "notebook-agent-tools"
HOW_TO_INSTALL = "Run `notebook-tools sync` to install what the published tools need."


class MissingExtraError(ToolError, ImportError):
    """A feature needs a package that is not installed."""


def require(module: str, extra: str | None = None, *, package: str | None = None) -> ModuleType:
    """Import `module`, which our `extra` installs, or else the third-party `package`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        wanted = _with_extra(extra) if extra else package or module
        raise MissingExtraError(
            f'This needs {error.name}, which is not installed. Run: pip install "{wanted}"'
        ) from None


def _with_extra(extra: str) -> str:
    """The requirement that installs `extra` from where this package came from, since no index has it."""
    from importlib.metadata import distribution

    record = distribution(DISTRIBUTION).read_text("direct_url.json")
    if record is None:
        return f"{DISTRIBUTION}[{extra}]"
    origin = json.loads(record)
    return f"{DISTRIBUTION}[{extra}] @ {'git+' if 'vcs_info' in origin else ''}{origin['url']}"


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a library that the tool does not use."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
