"""The time of one scan, averaged over the test cases, and of a call of the sandboxed shell."""

import tempfile

from notebook_tools.builtin import BashTool
from notebook_tools.safety import scan
from notebook_tools.safety.sandbox import why_unavailable
from tests.benchmarks.harness import race
from tests.safety.test_scan import CASES


def scans(language):
    cases = [(code, kind == "risky") for code, written_in, kind in CASES if written_in == language]
    return race(
        f"Scan, mean of {len(cases)} {language} snippets",
        lambda: [scan(code, language).stopped == risky for code, risky in cases],
        check=all,
        limit=1e-3,
        rounds=7,
        per_call=len(cases),
    )


def rows():
    yield from map(scans, ("python", "bash"))
    if not why_unavailable():
        with tempfile.TemporaryDirectory() as root:
            bash = BashTool(root)
            yield race(
                "`bash`: scan, sandbox and run `echo`", lambda: bash.call(command="echo a").stdout, check="a\n".__eq__
            )
