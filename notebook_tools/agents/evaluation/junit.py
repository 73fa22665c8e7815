"""Reports as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from notebook_tools.agents.evaluation.expectations import brief
from notebook_tools.agents.evaluation.report import Case, Report
from notebook_tools.agents.evaluation.suite import BROKEN

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(reports: Sequence[Report]) -> bytes:
    """JUnit XML with a suite for each report. What could not run is an error; a case that did not pass is a failure."""
    everything = [case for report in reports for case in report.cases]
    root = Element("testsuites", _counts("notebook-tools", everything, sum(report.seconds for report in reports)))
    for report in reports:
        suite = SubElement(root, "testsuite", _counts(report.name, report.cases, report.seconds))
        for case in report.cases:
            name = "load" if case.error == BROKEN else f"{case.number} {brief(case.input, 60)}"
            if case.repeat > 1:
                name += f", try {case.repeat}"
            element = SubElement(suite, "testcase", classname=report.name, name=name, time=f"{case.seconds:.6f}")
            if not case.passed:
                kind = "error" if case.error == BROKEN else "failure"
                problem = SubElement(element, kind, message=case.difference.partition("\n")[0])
                values = (f"{part}: {brief(getattr(case, part), 2000)}" for part in ("input", "expected", "actual"))
                problem.text = "\n".join([case.difference, *(() if case.error == BROKEN else values)])
    indent(root)
    text = _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _counts(name: str, cases: Sequence[Case], seconds: float) -> dict[str, str]:
    errors = sum(case.error == BROKEN for case in cases)
    failures = sum(not case.passed for case in cases) - errors
    numbers = {"tests": len(cases), "failures": failures, "errors": errors, "skipped": 0, "time": f"{seconds:.6f}"}
    return {"name": name, **{key: str(value) for key, value in numbers.items()}}
