"""Checks a report against a row of a `cases/*/expected.json`."""

import functools
import json
from pathlib import Path

import pytest

import anftrace

CASES = Path(__file__).parent / "cases"
ROOT = Path(__file__).parent.parent


def rows(engine):
    found = json.loads((CASES / engine / "expected.json").read_text(encoding="utf-8"))
    return [pytest.param(row, id=Path(row["file"]).name.split(".")[0]) for row in found]


def faults(report):
    return [d for d in report.diagnostics if d.severity != "note"]


def only_fault(report):
    assert len(faults(report)) == 1, anftrace.format_text(report)
    return faults(report)[0]


def assert_clean(report):
    assert not faults(report), anftrace.format_text(report)


@functools.cache
def _strict_validator():
    """The schema lets a later release add keys. What this one writes must all be in it."""
    import jsonschema

    schema = json.loads((ROOT / "anftrace/report/schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    for record in (schema, *schema["$defs"].values()):
        record["additionalProperties"] = False
    return jsonschema.Draft202012Validator(schema)


def assert_fits_the_schema(text):
    _strict_validator().validate(json.loads(text))


def assert_holds(report, row):
    text = anftrace.format_text(report)
    assert anftrace.Report.from_json(report.to_json()) == report
    assert_fits_the_schema(report.to_json())
    assert len(text.splitlines()) <= 40
    if row.get("severity") == []:
        return assert_clean(report)
    if "verdict" in row:
        assert report.verdict == row["verdict"]
    if "severity" in row:
        diagnostic = only_fault(report)
        assert diagnostic.severity in row["severity"]
    else:
        assert_clean(report)
        [diagnostic] = report.diagnostics
    node = diagnostic.node
    found = {
        "node": node and node.name,
        "op": node and node.op,
        "line": node and node.location and node.location.line,
        "scope": node and node.scope,
        "stack": [call.name for call in diagnostic.stack],
        "depth": len(diagnostic.stack),
    }
    assert {key: found[key] for key in found if key in row} == {key: row[key] for key in found if key in row}
    steps = [step for origin in diagnostic.origins for step in origin.steps]
    causes = steps + [operand.producer for operand in diagnostic.operands if operand.producer]
    assert set(row.get("causes", ())) <= {cause.name for cause in causes}
    assert set(row.get("cause_lines", ())) <= {cause.location.line for cause in causes if cause.location}
    assert not set(row.get("bystanders", ())) & {step.name for step in steps}
    assert all(shown in text for shown in row.get("shows", ()))


def is_accepted(report, **sizes):
    """Whether sizes meet the conditions in a report's JSON."""
    conditions = json.loads(report.to_json())["accepts"]["conditions"]
    return all(eval(condition["expression"], {}, sizes) for condition in conditions)


def really_runs(model, *inputs):
    try:
        model(*inputs)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False
    return True
