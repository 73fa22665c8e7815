"""How often the scanner stops ordinary code: the docstring examples of installed packages.

Run it as `python tests/benchmarks/scanner_accuracy.py FOLDER...`, with each FOLDER a package. Nothing is imported
from them. The examples of one docstring are one input.
"""

import ast
import doctest
import sys
import warnings
from pathlib import Path

from notebook_tools.safety import scan


def examples(folder):
    for file in sorted(folder.rglob("*.py")):
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                try:
                    parts = doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")
                except ValueError:  # not laid out as a doctest
                    continue
                if parts:
                    yield f"{file}:{getattr(node, 'lineno', 1)}", "".join(part.source for part in parts)


def main(folders):
    for folder in map(Path, folders):
        reports = {where: scan(code, "python") for where, code in examples(folder)}
        stopped = {where: report for where, report in reports.items() if report.stopped}
        unparsed = sum(report.findings[0].rule == "unparsed" for report in stopped.values())
        share = len(stopped) / max(len(reports), 1)
        print(f"{folder.name}: {len(stopped)} of {len(reports)} stopped ({share:.2%}), {unparsed} as not valid Python")
        for where, report in stopped.items():
            print(f"  {where}: {report.findings[0]}")


if __name__ == "__main__":
    main(sys.argv[1:])
