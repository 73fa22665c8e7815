import os

import pytest

from tests.jupyter.browser.lab import NO_BROWSER, find_browser, jupyter_server, open_lab


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with jupyter_server(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


@pytest.fixture(scope="module")
def lab(request):
    if not find_browser():
        (pytest.fail if os.environ.get("NOTEBOOK_TOOLS_REQUIRE_BROWSER") else pytest.skip)(NO_BROWSER)
    server = request.getfixturevalue("server")
    with open_lab(server) as opened:
        yield opened
        assert [url for url in opened.requests if not url.startswith((server.url, "blob:", "data:"))] == []
