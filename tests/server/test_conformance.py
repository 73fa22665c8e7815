"""The official MCP conformance suite, against `notebook-tools serve --http`. It needs Node.js 22 or later."""

import json
import re
import shutil
import subprocess
from fnmatch import fnmatch

import pytest

from notebook_tools import NativePy, Tool
from tests.server.servers import over_http, store

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SUITE = ["npx", "--yes", "@modelcontextprotocol/conformance@0.2.0-alpha.12"]
REVISIONS = ("2025-06-18", "2025-11-25", "2026-07-28")

NOT_APPLICABLE = {
    "tools-call-audio": "a result is text and images, so no tool can return audio",
    "tools-call-embedded-resource": "a result is text and images, so no tool can return a resource",
    "tools-call-mixed-content": "it needs a resource beside the text and the image",
    "tools-call-with-logging": "a tool's log goes to the server's stderr; the protocol's logging is deprecated",
    "tools-call-with-progress": "a tool is a plain function, with no way to report progress",
    "tools-call-sampling": "a tool cannot call the client's model",
    "tools-call-elicitation": "a tool cannot ask the client's user",
    "elicitation-*": "a tool cannot ask the client's user",
    "input-required-result-*": "a tool cannot ask the client for input",
    "server-sse-polling": "responses are plain JSON, so there is no stream to resume",
    "logging-set-level": "the server does not declare logging",
    "completion-complete": "the server does not declare completions",
    "*resource*": "the server does not declare resources",
    "prompts-*": "the server does not declare prompts",
    "sep-2640-*": "the server does not declare the skills extension",
    "tasks-*": "the server does not declare the tasks extension",
}
CHECKS_NOT_APPLICABLE = {
    "json-schema-2020-12-$schema": "every schema is 2020-12, the protocol's default, so none names its dialect",
    "json-schema-2020-12-$defs": "references are inlined on purpose, unless they are recursive; no constraint is lost",
    "sep-2106-anchor-keyword-preserved": "it looks in `$defs`, and the anchor is inlined with its schema",
    "sep-2575-server-rejects-undeclared-capability": "no tool needs a capability of the client",
    "sep-2575-missing-capability-http-400": "no tool needs a capability of the client",
    "sep-2549-prompts-list-caching-hints": "the server does not declare prompts",
    "sep-2549-resources-list-caching-hints": "the server does not declare resources",
    "sep-2549-resources-templates-list-caching-hints": "the server does not declare resources",
}

SOURCES = {
    "test_simple_text": "return 'This is a simple text response for testing.'",
    "test_image_content": "import PIL.Image; return PIL.Image.new('RGB', (1, 1))",
    "test_error_handling": "raise RuntimeError('This tool intentionally returns an error for testing')",
    "test_logging_tool": "return 'logged'",
    "test_streaming_elicitation": "return 'done'",
    "test_trigger_tool_change": (
        "import pathlib; file = pathlib.Path('tools.toml'); "
        "file.write_text(file.read_text().replace('description = \"A fix', 'description = \"A fix.', 1))"
    ),
}
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def echo(**arguments):
    return arguments


@pytest.fixture(scope="module")
def scenarios():
    """The revisions of each of the suite's scenarios for servers."""
    node = shutil.which("node") and subprocess.check_output(["node", "--version"], text=True)
    if not node or int(node[1:].split(".")[0]) < 22:
        pytest.skip("the conformance suite needs Node.js 22 or later on PATH")
    listed = subprocess.check_output([*SUITE, "list", "--server"], text=True)
    return dict(re.findall(r"- (\S+) \[(.*)\]", listed))


@pytest.fixture(scope="module")
def server(scenarios, tmp_path_factory):
    root = tmp_path_factory.mktemp("conformance")
    tools = [NativePy.createFromPySrc(f'def {name}():\n "A fixture."\n {body}', name) for name, body in SOURCES.items()]
    tools.append(Tool("json_schema_2020_12_tool", "A rich schema.", RICH_SCHEMA, echo))
    tools.append(Tool("test_headers", "A header.", {"region": {"type": "string", "x-mcp-header": "Region"}}, echo))
    store(root, tools)
    with over_http(root) as process:
        yield process


@pytest.mark.parametrize("revision", REVISIONS)
def test_every_scenario_passes_or_has_a_reason(scenarios, server, revision, tmp_path):
    failed, passed = {}, {}
    for name, revisions in scenarios.items():
        if revision not in revisions or any(fnmatch(name, pattern) for pattern in NOT_APPLICABLE):
            continue
        options = ["--url", server.url, "--scenario", name, "--spec-version", revision, "-o", str(tmp_path / name)]
        subprocess.run([*SUITE, "server", *options], capture_output=True)
        (report,) = (tmp_path / name).rglob("checks.json")
        checks = json.loads(report.read_text())
        passed[name] = sum(check["status"] == "SUCCESS" for check in checks)
        failed |= {
            check["id"]: check.get("errorMessage")
            for check in checks
            if check["status"] in ("FAILURE", "WARNING") and check["id"] not in CHECKS_NOT_APPLICABLE
        }
    print(revision, passed)
    assert failed == {}
    assert all(passed.values()) and {"tools-list", "tools-call-simple-text", "tools-call-error"} <= set(passed)
