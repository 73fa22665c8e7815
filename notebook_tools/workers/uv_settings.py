"""The part of a project's uv settings that says where packages come from."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_tools.store.toml_text import spell

_OF_INDEXES = (
    *("index", "index-url", "extra-index-url", "find-links", "no-index", "index-strategy"),
    *("keyring-provider", "native-tls", "allow-insecure-host", "offline"),
)


def index_settings(start: Path) -> str:
    """The text of a `uv.toml` with those of the nearest project. Without them, a private name could be a stranger's."""
    for folder in (start, *start.parents):
        for name in ("uv.toml", "pyproject.toml"):
            with suppress(OSError, ValueError, KeyError):
                table = tomllib.loads((folder / name).read_text("utf-8-sig"))
                table = table if name == "uv.toml" else table["tool"]["uv"]
                return f"{_kept(table, folder)}[pip]\n{_kept(table.get('pip', {}), folder)}"
    return ""


def _kept(table: dict[str, Any], folder: Path) -> str:
    return "".join(f"{key} = {spell(_located(table[key], folder))}\n" for key in _OF_INDEXES if key in table)


def _located(value: Any, folder: Path) -> Any:
    """With a folder of wheels named in full, since the settings will be read from elsewhere."""
    if isinstance(value, dict):
        return {key: _located(part, folder) if key == "url" else part for key, part in value.items()}
    if isinstance(value, list):
        return [_located(part, folder) for part in value]
    return str(folder / value) if isinstance(value, str) and value and (folder / value).exists() else value
