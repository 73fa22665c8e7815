"""The server extension's endpoints, on a real server. These need no browser."""

import json
import urllib.error
import urllib.request

import pytest

from notebook_tools.store.entry import Entry
from notebook_tools.store.registry_file import editing


def post(server, op, body, token=True):
    headers = {"Authorization": f"token {server.token}"} if token else {"Cookie": "_xsrf=a", "X-XSRFToken": "a"}
    request = urllib.request.Request(f"{server.url}notebook-tools/{op}", json.dumps(body).encode(), headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def ask(server, op, folder, **args):
    return post(server, op, {"folder": folder, "args": args})


@pytest.fixture(scope="module")
def project(server):
    root, outside = server.root / "project", server.root.parent / "outside"
    (root / "notebooks").mkdir(parents=True)
    with editing(outside) as file:
        file.put(Entry("private", source="def private(): ..."))
    (outside / "private.py").write_text("def private(): return 'not for the sidebar'")
    with editing(root) as file:
        file.put(Entry("noisy", source=f"open({str(root / 'ran')!r}, 'w')\ndef noisy(): ...", parameters="{}"))
        file.put(Entry("linked", module="../../outside/private.py", target="private"))
    return root


def test_a_folder_gives_its_project_and_runs_none_of_it(server, project):
    status, reply = ask(server, "gallery", "project/notebooks")
    gallery = reply["result"]["gallery"]
    assert (status, reply["result"]["root"]) == (200, "project")
    assert [row["name"] for row in gallery["rows"]][:2] == ["linked", "noisy"]
    assert ask(server, "gallery", "project", known=gallery["revision"])[1]["result"]["gallery"] is None
    assert ask(server, "card", "project", key="noisy")[1]["result"]["runnable"] is False
    assert "def noisy" in ask(server, "source", "project", key="noisy")[1]["result"]["source"]
    for op in ("invoke", "inject", "publish", "item"):
        assert "no request" in ask(server, op, "project", key="noisy")[1]["error"]
    assert not (project / "ran").exists()


@pytest.mark.parametrize("op", ["gallery", "source", "discard"])
def test_a_request_needs_authentication(server, op):
    assert post(server, op, {"folder": "", "args": {"key": "noisy"}}, token=False)[0] == 403


def test_nothing_outside_the_root_is_read(server, project):
    outside = server.root.parent / "outside"
    (server.root / "link").symlink_to(outside)
    (server.root / "borrower").mkdir()
    (server.root / "borrower" / "tools.toml").symlink_to(outside / "tools.toml")
    for folder in ("..", "../outside", "project/../../outside", str(outside), "link", "borrower"):
        status, reply = ask(server, "gallery", folder)
        assert (status, "outside" in reply["message"]) == (403, True), folder
    assert ask(server, "source", "project", key="linked")[1]["result"]["source"] == ""


@pytest.mark.parametrize("body", [None, [], {"folder": 1, "args": {}}, {"folder": "a\0b", "args": {}}])
def test_a_malformed_request_is_refused(server, body):
    assert post(server, "gallery", body)[0] == 400
