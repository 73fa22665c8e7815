"""A registry as a requirements file, and as a Dockerfile."""

import base64
import hashlib
import json
import platform
import re
import zipfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from notebook_tools.core.errors import ToolError
from notebook_tools.core.extras import DISTRIBUTION
from notebook_tools.packages.requirements import needed_by, with_dependencies
from notebook_tools.packages.selection import FileSelection
from notebook_tools.store.entry import Entry
from notebook_tools.store.manifest import Manifest, listed
from notebook_tools.store.project import REGISTRY_NAME, state_dir
from notebook_tools.store.registry_file import RegistryFile
from notebook_tools.workers.runtime_names import ISOLATED

Tell = Callable[[str], None]

_PORT = 8765
_PROBE = (
    f"import urllib.request as web; web.build_opener(web.ProxyHandler({{}})).open('http://127.0.0.1:{_PORT}/healthz')"
)


def requirements_text(entries: Sequence[Entry], tell: Tell) -> str:
    """A requirements file for the tools, with the versions that they were published with."""
    heading = f"# What the published tools need, beside {DISTRIBUTION} itself."
    return "\n".join([heading, *needed_by(entries, tell)])


def dockerfile(file: RegistryFile, tell: Tell) -> str:
    """A Dockerfile that serves the registry. It copies what the tools need, and a wheel that this function writes."""
    entries = list(file.entries.values())
    has_runtimes = any(entry.runtime not in (None, ISOLATED) for entry in entries)
    needs = needed_by(entries, tell)
    ours = f"{DISTRIBUTION}[mcp,otel,runtimes]" if has_runtimes else f"{DISTRIBUTION}[mcp,otel]"
    pinned = {_name(text): text for text in (*with_dependencies([ours, *needs]), *needs)}
    del pinned[DISTRIBUTION]
    wheel = _own_wheel(file.root).relative_to(file.root)
    install = ["pip", "install", "--no-cache-dir", f"/tmp/{wheel.name}{ours.removeprefix(DISTRIBUTION)}"]
    variables = sorted({name for each in entries for name in (*each.variables, *(i.env for i in each.inject)) if name})
    variables_comment = f"# The tools read these variables: {' '.join(filter(str.isidentifier, variables))}"
    lines = [
        "# Made by `notebook-tools export --to dockerfile`, which also writes the wheel. Build it in the project.",
        "# Run it with NOTEBOOK_TOOLS_TOKEN set, or add --issuer and --audience, or --tokens, to its command.",
        *([variables_comment] if variables else []),
        f"FROM python:{_python_for(entries)}-slim",
        f"COPY {json.dumps([wheel.as_posix(), '/tmp/'])}",
        "RUN " + json.dumps([*install, *sorted(pinned.values())], indent=4).replace("\n", " \\\n"),
        'RUN ["useradd", "--create-home", "--home-dir", "/app", "--uid", "10001", "tools"]',
        "WORKDIR /app",
        *(f"COPY --chown=10001 {json.dumps(pair, ensure_ascii=False)}" for pair in _files(file, tell)),
        "USER 10001",
        *(['RUN ["notebook-tools", "sync"]'] if has_runtimes else []),
        f"EXPOSE {_PORT}",
        f"HEALTHCHECK --interval=10s --start-period=5m CMD {json.dumps(['python', '-c', _PROBE])}",
        f"CMD {json.dumps(['notebook-tools', 'serve', '--http', '--host', '0.0.0.0', '--port', str(_PORT)])}",
    ]
    return "\n".join(lines)


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def _python_for(entries: Sequence[Entry]) -> str:
    """The image's Python version: the running one, unless a saved value holds code compiled by another."""
    needs = {need for entry in entries for value in entry.saved for need in value.needs if need.startswith("python==")}
    minor = max(needs, default="").removeprefix("python==")
    return minor if minor and not platform.python_version().startswith(f"{minor}.") else platform.python_version()


def _files(file: RegistryFile, tell: Tell) -> list[list[str]]:
    """The source and destination of each file to copy. They are chosen as for a package, so never `.env` or a key."""
    selection = FileSelection(file, Manifest.of(file))
    selection.complete()
    paths = sorted(selection.paths - {REGISTRY_NAME})
    odd = [f"Docker would not take {path!r} as a name. Rename it." for path in paths if re.search(r'[$*?[\\"]', path)]
    if problems := [*selection.problems, *odd]:
        raise ToolError(listed(file.path.name, problems))
    for path in sorted(selection.withheld):
        tell(f"{path} looks private, so it is not copied. If the tools need it, mount it when you run the image.")
    return [[file.path.name, f"./{REGISTRY_NAME}"], *([path, f"./{path}"] for path in paths)]


def _own_wheel(root: Path) -> Path:
    """Write a wheel of the running notebook_tools for the image, since no package index has it. Returns its path."""
    found, package = metadata.distribution(DISTRIBUTION), Path(__file__).parents[1]
    stem = f"{DISTRIBUTION.replace('-', '_')}-{found.version}"
    files = (path for path in sorted(package.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    contents = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in files}
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        contents[f"{stem}.dist-info/{name}"] = (found.read_text(name) or "").encode()
    record = "".join(f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items())
    contents[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    with zipfile.ZipFile(wheel := state_dir(root) / f"{stem}-py3-none-any.whl", "w") as archive:
        for name, data in contents.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)  # undated, so Docker's cache holds
    return wheel


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
