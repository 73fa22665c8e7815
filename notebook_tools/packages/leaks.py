"""Credentials in files that are about to be packed."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from notebook_tools.core.credentials import credentials_by_shape, credentials_in_text
from notebook_tools.core.ordinary_text import is_ordinary
from notebook_tools.core.secrets import source_of
from notebook_tools.core.typed_secrets import credentials_in_source
from notebook_tools.packages.archive import Files
from notebook_tools.packages.code import PackedCode
from notebook_tools.publishing.hidden import known_secrets
from notebook_tools.store.manifest import VARIABLE, Manifest, McpServer
from notebook_tools.store.project import REGISTRY_NAME

_SETTINGS_FILE = re.compile(r".*\.(json|toml|ya?ml|ini|cfg|conf|properties|sh)", re.IGNORECASE)
_SETTING = re.compile(r"""(?<![\w-])([\w-]{2,64}+)["']?[ \t]*+[:=][ \t]*+["']?([^\s"',$<{\[][^\s"',]{7,})""")
_LARGEST_SETTINGS = 100_000  # A larger file is data, where a field named `token` is just a field.


def leak_problems(files: Files, codes: Iterable[PackedCode], manifest: Manifest, root: Path) -> list[str]:
    """A message for each place that holds a credential. No message quotes the credential."""
    held = {secret.encode(errors="replace"): source_of(secret) for secret in known_secrets(root)}
    problems = [
        f"{code.label}, line {credential.line}, holds a credential. Read it from an environment variable instead."
        for code in codes
        for credential in credentials_in_source(code.text)
    ]
    for name, server in manifest.mcp_servers.items():
        problems += [
            f'`mcp_servers.{name}.{key}` holds a credential. Name a variable in its place, as in "${{API_KEY}}".'
            for key in _server_leaks(server)
        ]
    for name, content in files.items():
        advice = "Take it out" + ("." if name == REGISTRY_NAME or name.endswith(".py") else ", or exclude the file.")
        if source := next((source for secret, source in held.items() if secret in content), None):
            problems.append(f"{name} holds a secret: {source}. {advice}")
        elif not any(problem.startswith(_specific_prefixes(name)) for problem in problems):
            problems += [
                f"{name}, line {line}, holds a credential. {advice}" for line in _credential_lines(name, content)[:3]
            ]
    return problems


def _specific_prefixes(name: str) -> tuple[str, ...]:
    """The prefixes of the more specific messages about this file, which make a general one unnecessary."""
    return ("`mcp_servers.", "the source of") if name == REGISTRY_NAME else (f"{name}, line",)


def _server_leaks(server: McpServer) -> Iterator[str]:
    named = [(f"env.{key}", key, text) for key, text in server.env.items()]
    named += [(f"headers.{key}", key, text) for key, text in server.headers.items()]
    named += [("url", "", server.url or ""), ("command", "", server.command or "")]
    for index, (before, word) in enumerate(zip(["", *server.args], server.args, strict=False)):
        option, _, value = word.partition("=") if word.startswith("-") else (before, "", word)
        named.append((f"args[{index}]", option if option.startswith("-") else "", value))
    for key, name, text in named:
        if credentials_by_shape(text) if VARIABLE.search(text) else credentials_in_text(name, text):
            yield key


def _credential_lines(name: str, content: bytes) -> list[int]:
    if b"\0" in content[:8000]:
        return []
    text = content.decode(errors="replace")
    found = credentials_by_shape(text)
    if _SETTINGS_FILE.fullmatch(name) and len(text) < _LARGEST_SETTINGS and name != REGISTRY_NAME:
        settings = ((key, value) for key, value in _SETTING.findall(text) if not is_ordinary(value, key))
        found += [value for key, value in settings if credentials_in_text(key, value)]
    return sorted({text.count("\n", 0, text.find(secret)) + 1 for secret in found[:10]})
