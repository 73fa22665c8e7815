"""A real JupyterLab on loopback, and a driver for it in a browser. The browser tests and the benchmark share them."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import nbformat

PATIENCE = int(os.environ.get("NOTEBOOK_TOOLS_TEST_PATIENCE", "90"))
"""Seconds to wait for anything. It only matters when a test fails, or on a very busy machine."""
NO_BROWSER = {
    "chromium": "no Chromium or Chrome on PATH: install one, or set NOTEBOOK_TOOLS_BROWSER to its path",
    "firefox": "no Firefox on PATH: install it",
}

_BROWSERS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome", "chrome"),
    "firefox": ("firefox", "firefox-esr"),
}
_QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SETTINGS = {
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


def find_browser(kind="chromium"):
    named = kind == "chromium" and os.environ.get("NOTEBOOK_TOOLS_BROWSER")
    return next(filter(None, map(shutil.which, [named] if named else _BROWSERS[kind])), None)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def box(scope, name):
    return scope.get_by_role("textbox", name=name, exact=True)


def result(card):
    return card.get_by_role("figure", name="What the model gets").locator("pre")


@dataclass
class Server:
    root: Path
    url: str
    token: str


@contextmanager
def jupyter_server(folder):
    """Serve `folder/root`, with settings and state that are all inside `folder`."""
    root, runtime = folder / "root", folder / "runtime"
    root.mkdir(exist_ok=True)
    for plugin, values in _SETTINGS.items():
        file = folder / "settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_CONFIG_DIR": str(folder / "config"),
        "JUPYTER_DATA_DIR": str(folder / "data"),
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / "workspaces"),
        "IPYTHONDIR": str(folder / "ipython"),
        "NOTEBOOK_TOOLS_HOME": str(folder / "home"),
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with (folder / "server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log)
    try:
        yield Server(root, _wait_for_url(process, runtime, folder / "server.log"), token)
    finally:
        process.terminate()
        process.wait(PATIENCE)


def _wait_for_url(process, runtime, log):
    deadline = time.monotonic() + PATIENCE
    while "Control-C" not in log.read_text():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")
        time.sleep(0.05)
    return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]


@contextmanager
def open_lab(server, kind="chromium", **page_options):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        options = {"args": _QUIET_BROWSER} if kind == "chromium" else {"channel": "moz-firefox"}
        browser = getattr(playwright, kind).launch(executable_path=find_browser(kind), **options)
        yield Lab(server, browser.new_page(**{"viewport": {"width": 1400, "height": 1000}, **page_options}))
        browser.close()


class Lab:
    """JupyterLab in one page. `requests` collects the URLs that it loads."""

    def __init__(self, server, page):
        self.server, self.page = server, page
        self.requests = []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda request: self.requests.append(request.url))
        page.goto(f"{server.url}lab?reset&token={server.token}")
        self.wait_until_ready()

    def wait_until_ready(self):
        page = self.page
        page.wait_for_function("window.jupyterapp")
        page.evaluate("jupyterapp.restored.then(() => null)")
        page.locator("#jupyterlab-splash").wait_for(state="detached")

    @property
    def notebook(self):
        return self.page.locator(f"#{self.on_notebook('panel => panel.id')}")

    @property
    def sidebar(self):
        return self.page.locator("#notebook-tools-sidebar")

    def command(self, name, **args):
        self.page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, args])

    def choose_in_palette(self, label):
        """Run a command from the palette, which is opened again if a view that was still loading took the focus."""
        from playwright.sync_api import TimeoutError

        deadline = time.monotonic() + PATIENCE
        while True:
            self.command("apputils:activate-command-palette")
            try:
                self.page.locator(".jp-ModalCommandPalette input").fill(label, timeout=3000)
                self.page.locator(".lm-CommandPalette-item", has_text=label).wait_for(timeout=3000)
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise
            else:
                return self.page.locator(".lm-CommandPalette-item", has_text=label).click()

    def on_notebook(self, script, argument=None):
        """Evaluate a JavaScript function of the current notebook's panel and `argument`."""
        return self.page.evaluate(f"argument => ({script})(jupyterapp.shell.currentWidget, argument)", argument)

    def open(self, path, *, kernel=True):
        """Open a notebook, which is made if it is not there, and wait for its kernel."""
        file = self.server.root / path
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
            nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernelspec}), file)
        self.command("docmanager:open", path=path, factory="Notebook", kernelPreference={"shouldStart": kernel})
        self.page.wait_for_function("path => jupyterapp.shell.currentWidget?.context?.path === path", arg=path)
        self.on_notebook("panel => panel.context.ready")
        if kernel:
            self.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus == 'idle'")

    def add_cell(self, source):
        """Add a code cell at the end and select it."""
        cell = self.on_notebook(
            """({content}, source) => {
                content.model.sharedModel.addCell({cell_type: "code", source, metadata: {trusted: true}});
                content.activeCellIndex = content.widgets.length - 1;
                return content.activeCell.node.dataset.cell = content.activeCell.model.id;
            }""",
            source,
        )
        return self.page.locator(f'[data-cell="{cell}"]')

    def run(self, source):
        """Run `source` in a new cell, and give the cell's output."""
        cell = self.add_cell(source)
        self.command("notebook:run-cell")
        return cell.locator(".jp-OutputArea")

    def printed(self, source):
        """Run `source`, and give the text that it shows."""
        return self.run(source).locator(".jp-OutputArea-output", has_text=re.compile(".")).first.text_content().strip()

    def restart(self):
        self.on_notebook("panel => panel.sessionContext.restartKernel()")
        self.page.wait_for_function("jupyterapp.shell.currentWidget.sessionContext.kernelDisplayStatus == 'idle'")

    def find(self, project, name):
        """The rows that the sidebar finds for a tool's name."""
        self.command("notebook-tools:gallery")
        self.sidebar.locator(".nbt-project", has_text=project).wait_for(state="attached")
        self.sidebar.get_by_label("Search tools").fill(name)
        return self.sidebar.get_by_role("listbox").get_by_role("option").filter(has_text=name)

    def wait_for_file(self, path):
        deadline = time.monotonic() + PATIENCE
        while not path.exists():
            assert time.monotonic() < deadline, f"{path} did not appear"
            self.page.wait_for_timeout(20)

    def sources(self):
        return self.on_notebook("({content}) => content.widgets.map(cell => cell.model.sharedModel.getSource())")

    def close_all(self):
        """Save and close every notebook, and stop its kernel."""
        self.command("docmanager:save-all")
        self.page.evaluate("""async () => {
            await jupyterapp.serviceManager.sessions.shutdownAll();
            for (const widget of [...jupyterapp.shell.widgets("main")]) if (widget.context) widget.dispose();
        }""")

    def set_theme(self, name):
        """`name` is "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
