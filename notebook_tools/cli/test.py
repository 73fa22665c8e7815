"""`notebook-tools test`: run the project's evaluators, and the examples of its `read` tools."""

import argparse
import json
from pathlib import Path
from typing import Any

from notebook_tools.agents.evaluation.expectations import brief
from notebook_tools.agents.evaluation.junit import junit_xml
from notebook_tools.agents.evaluation.report import Report
from notebook_tools.agents.evaluation.suite import BROKEN, run_project
from notebook_tools.cli.common import add_json_option, note, print_json, print_text, stdout_to_stderr
from notebook_tools.core.errors import ToolError
from notebook_tools.store.atomic import write_atomic
from notebook_tools.store.project import project_root


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="only the evaluators in these files or folders"
    )
    parser.add_argument("-k", dest="keyword", default="", metavar="TEXT", help="only those whose name has this text")
    parser.add_argument("--junit-xml", "--junit", type=Path, metavar="FILE", help="also write JUnit XML")
    parser.add_argument(
        "--model", metavar="M", help="ask the kept questions of this model, not of the one that they name"
    )
    add_json_option(parser)


def run(args: argparse.Namespace) -> int:
    root, reports = project_root(), []
    pending = run_project(root, args.paths, args.keyword, args.model)
    while True:
        with stdout_to_stderr():  # what tools and files print is no part of the result
            report = next(pending, None)
        if report is None:
            break
        if isinstance(report, str):
            note(report)
            continue
        reports.append(report)
        if not args.json:
            print_text(_text(report))
        if report.not_run:
            break
    if not reports and (args.paths or args.keyword):
        raise ToolError("No evaluator matches. Make one at the top level of a Python file: Evaluator(name=..., ...).")
    if args.junit_xml:
        write_atomic(args.junit_xml, junit_xml(reports))
    cases, failed = sum(len(report.cases) for report in reports), sum(len(report.failures) for report in reports)
    passed = bool(reports) and all(reports)
    if args.json:
        print_json({"passed": passed, "reports": [_data(report) for report in reports]})
    elif reports:
        print_text(f"\n{cases - failed:,} passed, {failed:,} failed")
    if not reports:
        note(f"Nothing was tested: {root} has no evaluators, no kept cases, and no `read` tool with examples to run.")
    return 0 if passed else 1


def _text(report: Report) -> str:
    if report.cases and report.cases[0].error == BROKEN:
        return f"{report.name}: could not run\n      {report.cases[0].difference}"
    return f"{report.name}: {report.summary}" if report.passed else report.table(report.failures)


def _data(report: Report) -> dict[str, Any]:
    cases = json.loads(json.dumps([case.as_data() for case in report.cases], default=brief))
    return {
        "name": report.name,
        "passed": report.passed,
        "score": report.score,
        "interval": report.interval,
        "seconds": report.seconds,
        "cases": cases,
    }
