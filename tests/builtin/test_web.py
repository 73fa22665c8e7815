"""Every name resolves to the test's own loopback server, so no request can go anywhere else."""

import gzip
import shutil
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from notebook_tools import Agent, ApprovalGate, PolicyHooks, ScriptedModel, ToolError
from notebook_tools.builtin import HttpGetTool, web
from notebook_tools.builtin.addresses import is_allowed, is_public


@pytest.fixture
def get(server):
    def get(url, headers=None, allowed=("a.test", "b.test"), **options):
        tool = HttpGetTool(allowed, resolver=lambda host, port: [server.server_address], **options)
        return tool.invoke({"url": url, "headers": headers})

    return get


def test_status_headers_and_body(server, get):
    server.replies["/caf%C3%A9?q=a%20b"] = (404, {"Content-Type": "text/plain; charset=latin-1"}, b"caf\xe9")
    value = get("http://a.test/café?q=a b#part").value
    assert list(value) == ["status_code", "headers", "body"]
    assert (value["status_code"], value["headers"]["content-length"], value["body"]) == (404, "4", "café")
    assert server.requests[0].headers["Host"] == "a.test"


@pytest.mark.parametrize("host", ["inside.test", "localhost", "127.0.0.1", "2130706433", "[::1]", "a.test.evil.test"])
def test_an_address_that_is_not_public_is_refused(server, get, host):
    assert get(f"http://{host}:{server.server_port}/").error.code == "BLOCKED"
    assert server.requests == []


def test_each_redirect_is_checked(server, get):
    server.replies["/"] = (302, {"Location": "http://inside.test/private"}, b"")
    assert get("http://a.test/").error.code == "BLOCKED"
    assert [request.path for request in server.requests] == ["/"]


def test_the_address_that_was_checked_is_the_one_connected_to(server, monkeypatch):
    lookups, checked = [], []
    monkeypatch.setattr(web, "is_public", lambda address: checked.append(address) or True)
    tool = HttpGetTool(resolver=lambda *asked: lookups.append(asked) or [server.server_address])
    assert tool.call(url=f"http://localhost:{server.server_port}/").body == "hello"
    assert (lookups, checked) == ([("localhost", server.server_port)], ["127.0.0.1"])


def test_which_addresses_are_public():
    """Arithmetic on text: no socket is involved."""
    private = "127.0.0.2 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 240.0.0.1 198.18.0.1"
    private += " :: ::1 fe80::1%lo fc00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["11.0.0.1", "172.32.0.1", "2600::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]))


def test_allowed_hosts():
    allowed = ["Wiki.test", "*.corp.test", "localhost:8000", "::1", "http://api.test:81/"]
    assert all(
        is_allowed(*at, allowed) for at in [("wiki.test.", 80), ("a.corp.test", 1), ("localhost", 8000), ("::1", 1)]
    )
    assert not any(
        is_allowed(*at, allowed) for at in [("xwiki.test", 80), ("corp.test", 1), ("localhost", 1), ("api.test", 80)]
    )
    with pytest.raises(ToolError, match="not a host"):
        HttpGetTool(["10.0.0.0/8"])


def test_only_plain_web_urls_are_taken(server, get, root):
    server.replies["/"] = (302, {"Location": (root / "notes.txt").as_uri()}, b"")
    urls = [
        (root / "notes.txt").as_uri(),
        "http://a.test/",
        "http://a.test@b.test/",
        "a.test/x",
        "a.test:80/x",
        "http://a.test:port/",
    ]
    assert [get(url).error.code for url in urls] == ["BLOCKED"] * 3 + ["INVALID_ARGUMENTS"] * 3


@pytest.mark.parametrize("elsewhere", ["http://b.test", "http://a.test:81"])
def test_credentials_are_not_sent_on_to_another_host(server, get, elsewhere):
    server.replies["/1"] = (301, {"Location": "/2"}, b"")
    server.replies["/2"] = (307, {"Location": f"{elsewhere}/3"}, b"")
    server.replies["/3"] = (302, {"Location": "http://a.test/4"}, b"")
    assert get("http://a.test/1", {"Authorization": "Bearer abcdef123", "X-Key": "k", "Accept": "text/csv"}).ok
    sent = [(r.headers["Authorization"], r.headers["X-Key"], r.headers["Accept"]) for r in server.requests]
    assert sent == [("Bearer abcdef123", "k", "text/csv")] * 2 + [(None, None, "text/csv")] * 2


def test_credentials_are_redacted(server, get):
    server.replies["/"] = (200, {"Set-Cookie": "id=session9", "Authorization": "other"}, b"you sent abcdef123")
    result = get("http://a.test/", {"AUTHORIZATION": "Bearer abcdef123"})
    assert result.value["body"] == "you sent ***"
    assert result.value["headers"]["set-cookie"] == result.value["headers"]["authorization"] == "***"
    failed = get("http://a.test/", {"Authorization": "Bearer abcdef123\r\nX: y"})
    assert not failed.ok and "abcdef123" not in failed.text


def test_credentials_stay_out_of_traces(server, root):
    tool = HttpGetTool(["a.test"], resolver=lambda host, port: [server.server_address])
    call = ("http_get", {"url": "http://a.test/", "headers": {"Authorization": "Bearer abcdef123"}})
    hooks = PolicyHooks(approval_gate=ApprovalGate(lambda name, arguments: True))
    Agent(name="a", model=ScriptedModel([[call], "done"]), tools=[tool], hooks=hooks).run_sync("go")
    assert server.requests[0].headers["Authorization"] == "Bearer abcdef123"
    saved = "".join(file.read_text() for file in (root / ".notebook-tools").rglob("*") if file.is_file())
    assert "a.test" in saved and "abcdef123" not in saved


def test_bodies_are_capped(server, get):
    server.replies["/big"] = (200, {}, b"x" * 5000)
    server.replies["/packed"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 50_000))
    for path in ("big", "packed"):
        assert get(f"http://a.test/{path}", max_bytes=1000).value["body"] == "x" * 1000 + "\n[Cut at 1,000 bytes.]"


def test_faulty_servers(server, get):
    server.replies["/loop"] = (302, {"Location": "/loop"}, b"")
    server.replies["/short"] = (200, {"Content-Length": 100}, b"x")
    server.replies["/image"] = (200, {"Content-Type": "image/png"}, b"\x89PNG\0")
    server.replies["/paper"] = (200, {"Content-Type": "application/pdf"}, b"%PDF-1.4")
    assert "not text" in get("http://a.test/paper").value["body"]
    assert "redirects more than" in get("http://a.test/loop").text
    assert get("http://a.test/short").error.code == "REQUEST_FAILED"
    assert "not text" in get("http://a.test/image").value["body"]


def test_a_server_that_drips_is_cut_off(server, get):
    hung_up = threading.Event()

    def drip(handler):
        with suppress(OSError):
            handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            while not hung_up.wait(0.01):
                handler.wfile.write(b"x")
        hung_up.set()

    server.replies["/"] = drip
    assert get("http://a.test/", timeout=1).error.code == "TIMEOUT"
    assert hung_up.wait(30)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_verifies_the_name_in_the_url(server, get, monkeypatch, tmp_path):
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout k -out c -subj /CN=a.test"
    subprocess.run(
        ["openssl", *options.split(), "-addext", "subjectAltName=DNS:a.test"], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("c", "k")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "c"))
    assert get("https://a.test/").value["body"] == "hello"
    assert server.requests[0].headers["Host"] == "a.test"
    assert "certificate" in get("https://b.test/").text


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("text/html", '<meta charset="shift_jis">東京'.encode("shift_jis")),
        ("text/html", '<meta http-equiv="Content-Type" content="text/html; charset=gb2312">东京'.encode("gb2312")),
        ("text/html; charset=utf-8", '<meta charset="shift_jis">東京'.encode()),
        ("application/xml", '<?xml version="1.0" encoding="euc-jp"?>東京'.encode("euc-jp")),
    ],
)
def test_a_page_is_read_in_the_charset_that_it_names(server, kind, body):
    server.replies["/"] = (200, {"Content-Type": kind}, body)
    place = "{}:{}".format(*server.server_address)
    assert HttpGetTool(allowed_hosts=[place]).call(url=f"http://{place}/").body[-2:] in ("東京", "东京")
