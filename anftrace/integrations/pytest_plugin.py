"""`pytest --anftrace`. Reports travel as text inside pytest's own, so they reach xdist's controller."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from anftrace import Report, format_text
from anftrace.integrations.explainer import Explainer, not_yet_shown
from anftrace.integrations.tracebacks import hide_our_frames

_EXPLAINER = pytest.StashKey[Explainer]()


class Plugin:
    def __init__(self) -> None:
        self._warnings: dict[str, str] = {}  # by where each points, so that a line is warned of once

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        item.stash[_EXPLAINER] = Explainer(getattr(item, "originalname", item.name))
        return (yield from _watched(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        return (yield from _watched(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        return (yield from _watched(item))

    # After `unittest` has handed over its error, and before pytest writes the traceback.
    @pytest.hookimpl(specname="pytest_runtest_makereport")
    def pytest_hide_our_frames(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo:
            hide_our_frames(call.excinfo.value)

    # Outermost, so that `xfail` has had its say.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        result = yield
        explainer = item.stash.get(_EXPLAINER, None)
        if explainer is None:
            return result
        if result.failed and call.excinfo:
            error = call.excinfo.value
            _attach(result, not_yet_shown(explainer.explain(error), error))
        vars(result)["anftrace_warnings"] = {
            f"{d.code} {d.node.location if d.node else d.message}": format_text(Report((d,)))
            for d in explainer.warnings().diagnostics
        }
        if call.when == "teardown":
            del item.stash[_EXPLAINER]  # pytest keeps every item to the end.
        return result

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for place, text in getattr(report, "anftrace_warnings", {}).items():
            self._warnings.setdefault(place, f"{report.nodeid}\n{text}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._warnings:
            terminalreporter.section("anftrace warnings")
            terminalreporter.write("\n".join(sorted(self._warnings.values())))


def _watched(item: pytest.Item) -> Generator[None, None, None]:
    explainer = item.stash.get(_EXPLAINER, None) or Explainer(item.name)
    with explainer.watching():
        return (yield)


def _attach(result: pytest.TestReport, report: Report) -> None:
    if not report.diagnostics:
        return
    text = format_text(report).rstrip("\n")
    # Unlike captured output, this is shown whatever `--show-capture` says, and is kept in JUnit's XML.
    if add_section := getattr(result.longrepr, "addsection", None):
        add_section("anftrace", text)
    else:
        result.sections.append(("anftrace", text))
