"""The service among real infrastructure, on loopback. Each test needs its program on `PATH`."""

import shutil
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import pytest

from notebook_tools import Toolset
from tests.server.servers import eventually, over_http
from tests.server.team import Client, logged, make_project, provider

pytestmark = pytest.mark.slow

HAPROXY = """
defaults
    mode http
    timeout connect 2s
    timeout client 5m
    timeout server 5m
listen tools
    bind 127.0.0.1:{front}
    option httpchk GET /healthz
    default-server check inter 1s fall 2 rise 1
    server one 127.0.0.1:{one}
    server two 127.0.0.1:{two}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def program(name, *words):
    if not shutil.which(name):
        pytest.skip(f"{name} is not on PATH")
    with subprocess.Popen([name, *words]) as process:
        try:
            yield
        finally:
            process.kill()


def fetched(url, **params):
    with suppress(httpx2.HTTPError):
        return httpx2.get(url, params=params, trust_env=False).raise_for_status().json()["data"]
    return None


def test_two_replicas_lose_no_call_through_a_rolling_restart(tmp_path):
    make_project(tmp_path)
    ports = {name: free_port() for name in ("front", "one", "two")}
    (tmp_path / "haproxy.cfg").write_text(HAPROXY.format(**ports))
    url, answers, is_over = f"http://127.0.0.1:{ports['front']}/mcp", Counter(), []

    def keep_calling(name, way):
        token, rows = issuer.token(name), {"ada": [1, 2], "bo": [3]}[name]
        client = Client(url, token)
        with Toolset.from_mcp(url, token=token) as remote:
            while not is_over:
                if way == "slow":
                    answers[way, client.post("slow", seconds=1.5, steps=0).json() == {"result": "done"}] += 1
                else:
                    got = remote.invoke("mine").value if way == "mcp" else client.post("mine").json().get("result")
                    answers[way, got == rows] += 1

    with ExitStack() as stack, ThreadPoolExecutor(6) as threads:
        issuer = stack.enter_context(provider())

        def start(name):
            (folder := tmp_path / f"{name}-{time.monotonic_ns()}").mkdir()
            options = ["--registry", tmp_path, "--issuer", issuer.url, "--audience", "tools", "--replica"]
            replica = stack.enter_context(over_http(folder, *options, "--port", str(ports[name])))
            eventually(Client(replica.url).is_ready)
            return replica

        replicas = {name: start(name) for name in ("one", "two")}
        stack.enter_context(program("haproxy", "-f", "haproxy.cfg"))
        eventually(Client(url).is_ready)
        callers = [threads.submit(keep_calling, name, way) for name in ("ada", "bo") for way in ("mcp", "http", "slow")]
        try:
            for name, replica in replicas.items():
                time.sleep(2)
                replica.terminate()
                assert replica.wait(60) == 0
                start(name)
            time.sleep(2)
        finally:
            is_over.append(True)
        for caller in callers:
            caller.result()
    assert answers.keys() == {(way, True) for way in ("mcp", "http", "slow")}


def test_prometheus_scrapes_it(tmp_path):
    port, token = free_port(), "the-operators-own-token"
    with over_http(make_project(tmp_path), env={"NOTEBOOK_TOOLS_TOKEN": token}) as server:
        target = server.url.split("/")[2]
        job = f"job_name: tools, scrape_interval: 1s, authorization: {{credentials: {token}}}"
        (tmp_path / "p.yml").write_text(f"scrape_configs: [{{{job}, static_configs: [{{targets: ['{target}']}}]}}]")
        for b in (1, 2, 0):
            Client(server.url, token).post("divide", a=1, b=b)
        with program(
            "prometheus", "--config.file=p.yml", f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=db"
        ):
            query = f"http://127.0.0.1:{port}/api/v1/query"
            found = eventually(lambda: (fetched(query, query="notebook_tools_calls_total") or {}).get("result"))
    assert {each["metric"]["outcome"]: each["value"][1] for each in found} == {"OK": "2", "EXECUTION_FAILED": "1"}


@pytest.mark.timeout(180)
def test_spans_arrive_at_a_collector_under_the_clients_trace(tmp_path, monkeypatch):
    collector, trace = f"http://127.0.0.1:{(port := free_port())}", "ab" * 16
    settings = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": free_port(), "WORKING_DIR": tmp_path / "phoenix"}
    for name, value in (settings | {"TELEMETRY_ENABLED": False, "ALLOW_EXTERNAL_RESOURCES": False}).items():
        monkeypatch.setenv(f"PHOENIX_{name}", str(value))
    headers = {"traceparent": f"00-{trace}-{'cd' * 8}-01"}
    with program("phoenix", "serve"):
        eventually(lambda: fetched(f"{collector}/v1/projects"), 90)
        with over_http(make_project(tmp_path), env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector}) as server:
            Client(server.url).http.post("/tools/divide", json={"a": 1, "b": 0}, headers=headers)
            with Toolset.from_mcp(server.url, headers=headers) as remote:
                remote.invoke("divide", {"a": 1, "b": 1})
        spans = f"{collector}/v1/projects/default/spans"
        found = eventually(lambda: (listed := fetched(spans)) and len(listed) == 2 and listed)
    assert {(span["name"], span["context"]["trace_id"]) for span in found} == {("execute_tool divide", trace)}
    assert {span["attributes"].get("error.type") for span in found} == {"EXECUTION_FAILED", None}
    assert [line["trace_id"] for line in logged(server)] == [trace] * 2
