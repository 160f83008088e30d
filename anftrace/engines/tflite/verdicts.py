"""From what LiteRT did to diagnostics, by a walk through the hooks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from anftrace import Collector, Tracer
from anftrace.engines._shared.sizes import Clash
from anftrace.engines.tflite.adapter import TfliteAdapter, Visit, blame
from anftrace.engines.tflite.graph import Node, Shapes, Trail
from anftrace.engines.tflite.rules import RULES
from anftrace.engines.tflite.survey import Finding, Survey
from anftrace.engines.tflite.xnnpack import Delegation
from anftrace.telemetry import Severity, Source, StatusCode, log

_CODES = {
    "BATCH_MATMUL": "matmul",
    "CONCATENATION": "concat",
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "conv",
    "FULLY_CONNECTED": "matmul",
    "TRANSPOSE_CONV": "conv",
}
_UNDECIDED = {
    "operator": "LiteRT has no kernel for the custom operator {op}",
    "size": "the shape of this {op}'s result is known only at run time",
    "data": "this {op} fails on made-up inputs, and may not on real ones: {reason}",
    "input": "this {op} fails with the sizes that were made up; give real ones with --input",
    "limit": "LiteRT could not finish: {reason}",
}
_ERROR, _DELEGATE_ERROR, _UNRESOLVED_OPS = 1, 2, 7  # the interpreter's statuses
_WITHOUT_XNNPACK = "experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES"


class Walk:
    """An entry of a model, with its shapes and partitions."""

    def __init__(self, survey: Survey, delegation: Delegation, collector: Collector) -> None:
        self.survey, self.delegation, self.collector = survey, delegation, collector
        self.tracer = Tracer(TfliteAdapter(delegation.partitions), name="tflite")
        self.top = Visit(survey.session.entry, survey.shapes)

    def run(self) -> None:
        findings = {finding.trail[0]: finding for finding in self.survey.findings if finding.trail}
        with self.tracer.enter_evaluator(self.top.graph, self.top):
            for node in self.top.graph.nodes:
                if finding := findings.get(node):
                    with self._at(finding.trail, finding.shapes) as visit:
                        self._tell(finding, visit)
                else:
                    self.tracer.leave(self.tracer.enter_node(node, self.top))  # for observers
            for finding in self.survey.findings:
                if not finding.trail and not self.survey.has_error:
                    self._tell(finding, self.top)
            self._tell_of_delegate()
        if self.delegation.partitions and not self.survey.has_error:
            message, notes = self.delegation.summary(is_whole=not self.survey.findings)
            self.collector.add(message, severity="note", code="delegate.partitions", notes=notes)

    @contextlib.contextmanager
    def _at(self, trail: Trail, shapes: Shapes | None = None) -> Iterator[Visit]:
        visit = self.top
        with contextlib.ExitStack() as frames:
            for caller, node in zip((None, *trail), trail):
                if caller:
                    visit = visit.enter(caller, node.graph, shapes)
                    frames.enter_context(self.tracer.enter_evaluator(node.graph, visit))
                frames.enter_context(self.tracer.enter_node(node, visit))
            yield visit

    def _tell(self, finding: Finding, visit: Visit) -> None:
        node = finding.trail[-1] if finding.trail else None
        if node and finding.is_error:
            return self._tell_fault(node, visit, finding)
        message = _UNDECIDED[finding.kind].format(op=node and node.op, reason=finding.reason)
        hidden = f"{finding.hidden:,} {'other ' * bool(node)}node{'s go' if finding.hidden > 1 else ' goes'}"
        notes = [f"{hidden} unchecked because of it"] if finding.hidden else []
        self.collector.add(message, severity="note", code=f"undecided.{finding.kind}", notes=notes)
        if finding.kind == "operator":
            _log_status(_UNRESOLVED_OPS, finding.reason, Severity.INFO)

    def _tell_fault(self, node: Node, visit: Visit, finding: Finding) -> None:
        clash = visit.apply(RULES.get(node.op), node)
        is_borne = self.delegation.trial.refusal is None
        said = "LiteRT crashes here" if finding.kind == "crash" else f"LiteRT says: {finding.reason}"
        notes = [said] if finding.reason else []
        if isinstance(clash, Clash):
            code = clash.code or f"shape.{_CODES.get(node.op, node.op.lower())}"
            notes += ["XNNPACK doesn't notice, but its results can't be right"] if is_borne else []
            self.collector.add(str(clash), code=code, blame=blame(node, clash), notes=notes)
        elif is_borne:
            message = f"only XNNPACK can run this {node.op}: the built-in kernel refuses it"
            self.collector.add(message, severity="warning", code="delegate.required", notes=notes)
        else:
            is_dtype = re.search(r"\b(U?INT\d+|FLOAT\d+|BOOL|STRING)\b", finding.reason)
            message = f"LiteRT refuses this {node.op}: {finding.reason or 'it gives no reason'}"
            self.collector.add(
                f"LiteRT crashes at this {node.op}" if finding.kind == "crash" else message,
                code="dtype.mismatch" if is_dtype else "runtime.litert",
            )
        _log_status(_ERROR, finding.reason, Severity.WARNING if is_borne else Severity.ERROR)

    def _tell_of_delegate(self) -> None:
        survey, trial = self.survey, self.delegation.trial
        if survey.has_error or trial.stage == "late" or not survey.nodes:
            return
        if trial.refusal is None:
            return _log_status(0, "Ok", Severity.INFO)
        with self._at(survey.session.bisect(survey.nodes, run=survey.must_run, xnnpack=True)):
            self.collector.add(
                "the model fails only under XNNPACK, the delegate that LiteRT applies by default",
                severity="warning",
                code="delegate.failure",
                notes=[trial.reason if trial.stage == "crash" else f"LiteRT says: {trial.reason}"],
                help=f"it passes on the built-in kernels: {_WITHOUT_XNNPACK}",
            )
        _log_status(_DELEGATE_ERROR, trial.reason, Severity.WARNING)


def _log_status(status: int, reason: str, severity: Severity) -> None:
    log(severity, reason, category="litert", status=StatusCode(Source.TFLITE_INTERPRETER, status))
