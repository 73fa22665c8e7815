"""A scanner that reads Python and shell and says how risky they look. It never runs them."""

from notebook_tools.safety.report import Finding, Report
from notebook_tools.safety.rules import Rules
from notebook_tools.safety.verdicts import Review, review, scan

__all__ = ["Finding", "Report", "Review", "Rules", "review", "scan"]
