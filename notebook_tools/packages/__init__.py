"""Packages: a folder of tools and agents becomes an archive that other people install."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from notebook_tools.packages.building import build as build
    from notebook_tools.packages.describing import describe as describe
    from notebook_tools.packages.installing import install as install
    from notebook_tools.packages.installing import uninstall as uninstall
    from notebook_tools.packages.running import declared_agent as declared_agent
    from notebook_tools.packages.scaffold import new as new

_HOMES = {
    "build": "building",
    "declared_agent": "running",
    "describe": "describing",
    "install": "installing",
    "new": "scaffold",
    "uninstall": "installing",
}

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
