"""`serve --http` for a team: who is calling, plain HTTP, the log, and progress."""

import asyncio
import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import mcp
import pytest
from httpx2 import AsyncClient
from mcp.client.streamable_http import streamable_http_client
from openapi_spec_validator import validate

from notebook_tools import InjectedArg, NativePy, Toolset, act_as, tool
from notebook_tools.cli import main
from notebook_tools.server.exchange import MAX_BYTES
from tests.server.servers import SERVE, RawClient, eventually, over_http, store
from tests.server.team import KEY, Client, logged, make_project, provider

SHARED = "the-operators-own-token"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("team"))


@pytest.fixture(scope="module")
def issuer():
    with provider() as running:
        yield running


@pytest.fixture(scope="module")
def server(project, issuer):
    options = ("--issuer", issuer.url, "--audience", "tools")
    with over_http(project, *options, env={"NOTEBOOK_TOOLS_TOKEN": SHARED}) as running:
        running.client = lambda *args, **claims: Client(running.url, issuer.token(*args, **claims))
        yield running


def test_each_person_gets_only_their_own_rows_under_load(server, issuer):
    rows = {"ada": [1, 2], "bo": [3], "cy": []}

    def ask(name):
        client = server.client(name)
        with Toolset.from_mcp(server.url, token=issuer.token(name)) as remote:
            plain, over_mcp = (lambda: client.post("mine").json()["result"]), remote["mine"].call
            return [way() for _ in range(25) for way in (plain, over_mcp)] == [rows[name]] * 50

    with ThreadPoolExecutor(9) as threads:
        assert all(threads.map(ask, [*rows] * 3))


def test_no_request_can_say_who_it_is_and_with_no_identity_nothing_runs(server):
    assert server.client("bo").post("mine", user="ada").status_code == 422
    assert Client(server.url, SHARED).post("mine").json()["error"]["code"] == "DENIED"
    assert server.client("bo", email="b@example.com").post("address").json() == {"result": "b@example.com"}
    for claims in ({}, {"email": ""}, {"email": "a@example.com", "email_verified": False}):
        assert server.client("bo", **claims).post("address").status_code == 403


def test_bad_expired_and_foreign_tokens_run_nothing(server, issuer):
    good = jwt.decode(issuer.token("ada"), options={"verify_signature": False})
    with provider() as other:
        other.url, other.key_id = issuer.url, issuer.key_id
        tokens = [None, "nonsense", other.token("ada"), jwt.encode(good, None, "none")]
    tokens.append(jwt.encode(good, "x" * 40, "HS256", {"kid": issuer.key_id}))
    wrong = [{"exp": time.time() - 2}, {"exp": None}, {"aud": "mail"}, {"iss": "https://example.com"}, {"sub": None}]
    tokens += [issuer.token("ada", **claims) for claims in (*wrong, {"nbf": time.time() + 600})]
    before = len(logged(server))
    for http in (Client(server.url, token).http for token in tokens):
        replies = [
            http.post("/tools/mine"),
            http.post("/mcp", json={}),
            http.get("/metrics"),
            http.get("/openapi.json"),
        ]
        assert [reply.status_code for reply in replies] == [401] * 4
    assert len(logged(server)) == before
    place = replies[1].headers["www-authenticate"].split('"')[-2]
    assert Client(server.url).http.get(place).json()["authorization_servers"] == [issuer.url]


def test_keys_are_rotated_and_a_provider_that_is_down_lets_no_new_key_in(server, issuer):
    old = server.client("ada")
    issuer.rotate("ES256")
    issuer.is_down = True
    assert server.client("ada").post("mine").status_code == 503
    issuer.is_down = False
    assert server.client("ada").post("mine").status_code == 200
    assert old.post("mine").status_code == 401


def test_a_claim_limits_what_a_person_sees_and_calls(server, issuer):
    assert server.client("ada", groups=["sales", "hr"]).post("salaries").json() == {"result": 7}
    other = server.client("bo", groups="sales")
    unknown = other.post("salaries")
    assert unknown.status_code == 404 and "salaries" not in other.post("salarie").text
    assert "salaries" not in other.http.get("/openapi.json").text + other.http.get("/metrics").text
    for groups, is_listed in (("hr", True), ("sales", False)):
        with Toolset.from_mcp(server.url, token=issuer.token("bo", groups=groups)) as remote:
            assert ("salaries" in remote) == is_listed


def test_statuses_limits_and_origins(server):
    client = server.client("ada")
    replies = [client.post("divide", a=a, b=b) for a, b in ((1, 4), (1, "x"), (-1, 1), (1, 0))]
    assert [reply.status_code for reply in replies] == [200, 422, 400, 500]
    assert (replies[0].json(), list(replies[1].json()["error"]["fields"])) == ({"result": 0.25}, ["b"])
    assert client.http.post("/tools/divide", content="\ufeff{'a'").status_code == 422
    assert client.http.get("/tools/divide").status_code == 405
    for path in ("/tools/mine", "/mcp", "/healthz", "/openapi.json"):
        assert client.http.post(path, json={}, headers={"Origin": "https://example.com"}).status_code == 403
    assert client.http.post("/tools/mine", content=b" " * (MAX_BYTES + 1)).status_code == 413


def test_one_curl_line_is_enough(server):
    curl = ["curl", "-s", "--noproxy", "*", "-H", f"Authorization: Bearer {SHARED}", "-d", '{"a": 3, "b": 2}']
    assert subprocess.check_output([*curl, server.url.replace("/mcp", "/tools/divide")]) == b'{"result":1.5}'


def test_the_openapi_document_is_valid_and_hides_what_is_hidden(server):
    client = server.client("ada")
    validate(document := client.http.get("/openapi.json").json())
    assert "Part" in json.dumps(document["components"]) and '"user"' not in json.dumps(document)
    part = {"name": "a", "parts": [{"name": "b", "parts": []}]}
    assert client.post("tree", part=part).json() == {"result": part}


def test_a_failure_is_logged_with_its_traceback_and_counted(server):
    client = server.client("bo")
    reply = client.post("divide", a=13, b=1, note="private-remark")
    line = logged(server)[-1]
    assert [line[key] for key in ("tool", "version", "caller", "outcome", "notebook")] == [
        *("divide", 1, "bo", "EXECUTION_FAILED", "shop.py")
    ]
    assert 'raise ValueError(f"unlucky with {key}")' in line["traceback"] and "Traceback" not in reply.text
    assert KEY not in server.log.read_text() and "private-remark" not in server.log.read_text()
    assert 'notebook_tools_calls_total{outcome="EXECUTION_FAILED",tool="divide"}' in client.http.get("/metrics").text


def test_the_start_names_what_cannot_be_called_and_what_can_be_replicated(server):
    eventually(lambda: "Safe to replicate: address, divide" in server.log.read_text())
    assert "orphan cannot be called here" in server.log.read_text() and "mine cannot" not in server.log.read_text()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_progress_and_a_heartbeat_reach_an_mcp_client(server, mode):
    heard = []

    async def hear(*report):
        heard.append(report)

    async def call():
        http = AsyncClient(headers={"Authorization": f"Bearer {SHARED}"}, timeout=60)
        async with http, mcp.Client(streamable_http_client(server.url, http_client=http), mode=mode) as client:
            return await client.call_tool("slow", {"seconds": 2.3, "steps": 3}, progress_callback=hear)

    assert asyncio.run(call()).content[0].text == "done"
    assert [report for report in heard if report[0] in (1, 2, 3)] == [(n, 3, f"step {n}") for n in (1, 2, 3)]
    assert 3 < heard[-1][0] < 3.01


def test_over_stdio_the_author_says_whom_to_act_as(project):
    with RawClient([*SERVE, "--as", "bo", "--claim", "groups=hr"], cwd=project) as client:
        assert (client.call("mine"), client.call("salaries")) == ([3], 7)


def test_the_authors_identity_is_not_that_of_a_live_servers_clients():
    whoami = tool("whoami", action="read", nonLlmKwargs=[InjectedArg("user", caller="sub")])(lambda user: user)
    act_as("ada")
    with Toolset([whoami]).serve() as live:
        assert (whoami(), Client(live.url, live.token).post("whoami").status_code) == ("ada", 403)


def test_personal_tokens_and_a_drain(project, tmp_path, capsys):
    shutil.copy(project / "tools.toml", tmp_path)

    def create(*words):
        assert main(["token", "create", *words]) == 0
        return capsys.readouterr().out.strip()

    ada, lapsed = create("ada", "--claim", "groups=hr"), create("ada", "--days", "0.000001")
    assert ada not in (tmp_path / ".notebook-tools/tokens.json").read_text()
    with over_http(tmp_path, "--log-values") as server, ThreadPoolExecutor() as threads:
        bo = Client(server.url, create("bo"))
        assert (bo.post("mine", tag="t").json(), bo.post("salaries").status_code) == ({"result": [3]}, 404)
        assert (logged(server)[0]["arguments"], logged(server)[0]["result"]) == ({"tag": "t"}, "[3]")
        assert main(["token", "revoke", "bo"]) == main(["token", "list"]) == 0
        assert "bo " not in capsys.readouterr().out
        refused = (bo, Client(server.url), Client(server.url, lapsed))
        assert [eventually(lambda c=c: c.post("mine").status_code == 401) for c in refused] == [True] * 3
        assert "SHOP_KEY: set that" in server.log.read_text()

        client = Client(server.url, ada)
        under_way = threads.submit(client.post, "slow", seconds=1, steps=0)
        eventually(lambda: "calls_running 1.0" in client.http.get("/metrics").text)
        server.terminate()
        assert (under_way.result().json(), server.wait(30)) == ({"result": "done"}, 0)


def test_a_server_is_not_ready_until_its_tools_load_and_a_replica_refuses_state(tmp_path):
    source = "import pathlib\nstart = int(pathlib.Path('start').read_text())\nseen = []\n"
    source += "def count():\n    seen.append(1)\n    return start + len(seen)"
    (tmp_path / "start").write_text("5")
    store(tmp_path, [NativePy.createFromPySrc(source, "count")])
    (tmp_path / "start").unlink()
    with over_http(tmp_path, "--replica") as server:
        eventually(lambda: Client(server.url).http.get("/healthz").json() == {"status": "failed"})
        assert "count did not load" in server.log.read_text()
        (tmp_path / "start").write_text("5")
        assert server.wait(60) == 1 and "its own state in memory for count" in server.log.read_text()


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ('[access]\nminee = { groups = "a" }', "Did you mean 'mine'"),
        ("[access]\nmine = {}", "no claim"),
        ("[acess]", "[access]"),
    ],
)
def test_a_slip_in_the_rules_is_an_error_and_opens_nothing(table, advice, tmp_path, capsys):
    store(tmp_path, [NativePy.createFromPySrc("def mine(): ...", "mine")])
    with (tmp_path / "tools.toml").open("a") as file:
        file.write(f"\n{table}\n")
    assert main(["serve", "--print-config"]) == 1 and advice in capsys.readouterr().err
