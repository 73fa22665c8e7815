"""The part of a project's uv settings that says where packages come from."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.store.toml_text import spell

_INDEX_KEYS = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("keyring-provider", "native-tls", "allow-insecure-host", "offline"),
)


def index_settings(start: Path) -> str:
    """The text of a `uv.toml` with the nearest project's index settings.

    Without them, the name of a private package could resolve to a stranger's package on the public index.
    """
    for folder in (start, *start.parents):
        for name in ("uv.toml", "pyproject.toml"):
            with suppress(OSError, ValueError, KeyError):
                table = tomllib.loads((folder / name).read_text("utf-8-sig"))
                table = table if name == "uv.toml" else table["tool"]["uv"]
                return f"{_index_lines(table, folder)}[pip]\n{_index_lines(table.get('pip', {}), folder)}"
    return ""


def _index_lines(table: dict[str, Any], folder: Path) -> str:
    return "".join(f"{key} = {spell(_with_full_paths(table[key], folder))}\n" for key in _INDEX_KEYS if key in table)


def _with_full_paths(value: Any, folder: Path) -> Any:
    """The setting with relative paths made absolute, since uv will read it from another folder."""
    if isinstance(value, dict):
        return {key: _with_full_paths(part, folder) if key == "url" else part for key, part in value.items()}
    if isinstance(value, list):
        return [_with_full_paths(part, folder) for part in value]
    return str(folder / value) if isinstance(value, str) and value and (folder / value).exists() else value
