"""A report with its limits, and the outcome of a check as JSON."""

from collections.abc import Sequence
from typing import Any

import msgspec

from onnx2c_edge.errors import Error, Refusal
from onnx2c_edge.profile import Finding
from onnx2c_edge.report.baseline import is_regression
from onnx2c_edge.report.record import LimitReport, Report


def with_limits(report: Report, findings: Sequence[Finding], notices: Sequence[str] = ()) -> Report:
    limits = tuple(LimitReport(each.name, each.limit, each.figure, each.unit, each.passed) for each in findings)
    return msgspec.structs.replace(report, limits=limits, notices=(*report.notices, *notices))


def refusal_for(report: Report, findings: Sequence[Finding]) -> Refusal | None:
    if not (problems := [problem for finding in findings for problem in finding.problems]):
        return None
    if all(is_regression(finding.name) for finding in findings if finding.problems):
        verdict = "is worse than" if any(finding.passed is False for finding in findings) else "can't be compared with"
        return Refusal(f"{report.model} {verdict} the baseline", problems, report)
    profile = f"{report.profile} on" if report.profile else "of"
    verb = "does not" if any(finding.passed is False for finding in findings) else "is not known to"
    return Refusal(f"{report.model} {verb} fit the profile {profile} {report.board}", problems, report)


def report_of(outcome: Report | Error | None) -> Report | None:
    report = outcome.report if isinstance(outcome, Refusal) else outcome
    return report if isinstance(report, Report) else None


def document(outcome: Report | Error | None) -> dict[str, Any]:
    """The verdict, followed by the keys of report.json if the model got as far as a plan."""
    report, error = report_of(outcome), outcome if isinstance(outcome, Error) else None
    problems = error.problems if isinstance(error, Refusal) else ()  # some have more fields, for our own use
    verdict = {
        "format": 1,
        "passed": error is None,
        "error": error and (error.headline if isinstance(error, Refusal) else str(error)),
        "problems": [{"where": each.where, "reason": each.reason, "remedy": each.remedy} for each in problems],
    }
    return verdict | (msgspec.to_builtins(report) if report else {})
