import os
from contextlib import contextmanager

import pytest

from tests.jupyter.browser.lab import NO_BROWSER, find_browser, jupyter_server, open_lab


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with jupyter_server(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


@contextmanager
def opened(request, browser):
    if not find_browser(browser):
        (pytest.fail if os.environ.get("NOTEBOOK_TOOLS_REQUIRE_BROWSER") else pytest.skip)(NO_BROWSER[browser])
    server = request.getfixturevalue("server")
    with open_lab(server, browser) as lab:
        yield lab
        assert [url for url in lab.requests if not url.startswith((server.url, "blob:", "data:"))] == []
        lab.close_all()


@pytest.fixture(scope="module")
def lab(request):
    with opened(request, "chromium") as lab:
        yield lab
