"""The committed bundles."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

EXTENSION = Path(__file__).parents[2] / "extension"


@pytest.mark.skipif(not shutil.which("node"), reason="the check of the bundles is a Node.js script")
def test_the_bundles_are_current_and_an_edit_would_be_noticed(tmp_path):
    copy = shutil.copytree(EXTENSION, tmp_path / "copy", ignore=shutil.ignore_patterns("node_modules", "lib"))

    def check():
        return subprocess.run(["node", copy / "build.mjs", "--check"], capture_output=True, text=True)

    assert check().returncode == 0, check().stderr
    with (copy / "style" / "card.css").open("a") as style:
        style.write("/* edited */")
    stale = check()
    assert stale.returncode == 1 and "npm run build" in stale.stderr


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXTENSION / "package-lock.json").read_text(encoding="utf-8"))["packages"]
    assert packages and not [name for name, package in packages.items() if "resolved" in package]
