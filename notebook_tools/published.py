"""The parent of the modules that are loaded from registries. It lets a pickle or a child process import one by name."""

import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from notebook_tools.store.project import REGISTRY_NAME, project_root

__path__: list[str] = []


class _Finder(MetaPathFinder, Loader):
    """Looks through the projects on `sys.path`, which a child process has from its parent, and the current one."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}."):
            return None
        from notebook_tools.publishing.loading import module_name
        from notebook_tools.store.registry_file import RegistryFile

        roots = [root for root in (*map(Path, sys.path), project_root()) if (root / REGISTRY_NAME).is_file()]
        for file in (RegistryFile.read(root) for root in dict.fromkeys(roots)):
            for entry in file.entries.values():
                if f"{name}_".startswith(module_name(entry.name, file.root) + "_"):
                    return ModuleSpec(name, self, loader_state=(file, entry))
        return None

    def exec_module(self, module: ModuleType) -> None:
        from notebook_tools.publishing.loading import Loader

        assert module.__spec__ is not None
        file, entry = module.__spec__.loader_state
        loader = Loader(file.root, file.entries.values())
        del sys.modules[module.__name__]
        for each in loader.group_of(entry):
            namespace = loader.load(each, compare=False).origin.namespace or {}
        sys.modules[module.__name__] = sys.modules[namespace["__name__"]]


sys.meta_path.append(_Finder())
