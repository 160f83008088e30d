"""All that LiteRT's built-in kernels say of an entry.

LiteRT stops at the first fault. So each node that fails, or can't be judged, is taken out with all that
depends on it, and the rest is tried again.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from anftrace import InputError
from anftrace.engines.tflite.graph import Graph, Node, Shapes, Trail, with_dependents
from anftrace.engines.tflite.litert import Session, Trial
from anftrace.engines.tflite.run_time import Flow, computes_its_shape

MOST_ROUNDS = 24
Kind = Literal["refused", "crash", "operator", "size", "data", "input", "limit"]


@dataclass
class Finding:
    kind: Kind
    trail: Trail  # empty if no node is to blame
    reason: str = ""
    shapes: Shapes = field(default_factory=dict)  # as they were when it was found
    hidden: int = 0  # nodes that go unchecked because of it

    @property
    def is_error(self) -> bool:
        return self.kind in ("refused", "crash")

    def is_like(self, other: Finding) -> bool:
        return (self.trail, self.reason) == (other.trail, other.reason)


class Survey:
    def __init__(self, session: Session, rounds: int = MOST_ROUNDS) -> None:
        self.session, self.findings = session, list[Finding]()
        self.shapes: Shapes = dict(session.inputs)
        self.nodes = list(session.entry.nodes)  # those still in play
        self.must_run = False
        self._flow = Flow()
        self._flow.spread(session.entry, session.entry.inputs)
        self._prepared: set[Node] = set()
        for _ in range(rounds):
            if self._is_settled():
                return
        self._drop(Finding("limit", (), f"the check stops after {rounds} tries"))

    @property
    def has_error(self) -> bool:
        return any(finding.is_error for finding in self.findings)

    def _is_settled(self) -> bool:
        trial = self.session.attempt(self.nodes, run=self.must_run)
        if trial.refusal is not None:
            return self._failed(trial)
        if self.must_run:
            self._learn(trial, self.nodes)
            return True
        prepared = list(
            itertools.takewhile(lambda n: not computes_its_shape(n), self.nodes[: trial.prepared])
        )
        self._prepared = set(prepared)
        self._learn(trial, prepared)
        before = len(self.nodes)
        for node in self.nodes:
            is_open = node not in self._prepared and self._flow.branches_on_data(node)
            trail = self._flow.open_size(node) or ((node,) if is_open else None)
            if trail and node in self.nodes:
                self._drop(Finding("size", trail, shapes=dict(self.shapes)))
        if len(self.nodes) < before:
            return False
        self.must_run = len(prepared) < before or any(map(self._flow.has_fixed_indices, self.nodes))
        return not self.must_run

    def _failed(self, trial: Trial) -> bool:
        if trial.stage == "load" or (trial.stage == "late" and not self.must_run):
            if trial.stage == "load" and "Didn't find op" not in trial.reason:
                raise InputError(f"LiteRT can't load {self.session.model.name}: {trial.reason}")
            self._drop(Finding("limit", (), trial.reason))
            return True
        # A crash on a model that we have cut may be our doing.
        is_mute = trial.stage == "late" or (trial.stage == "crash" and bool(self.findings))
        trail = () if is_mute else self.session.locate(self.nodes, trial, run=self.must_run)
        if not trail and trial.stage == "crash" and not is_mute:
            raise InputError(f"{self.session.model.name} is damaged: LiteRT crashes on loading it")
        kind = self._kind(trial, trail)
        if trail:
            before = self.nodes[: self.nodes.index(trail[0])]
            known = trial if trial.shapes else self.session.attempt(before, run=self.must_run)
            self._learn(known, before)
            for node in trail[1:]:
                self._learn(known, node.graph.nodes[: node.index], node.graph)
        elif self._prepared.issuperset(self.nodes) and self.must_run:
            return True  # Every shape is known, and the run was only a second look.
        finding = Finding(kind, trail, trial.reason, dict(self.shapes))
        is_harmless = kind == "data" and self._prepared.issuperset(self.nodes)
        self._drop(finding)
        if is_harmless:
            self.findings.pop()
        if kind == "operator" and len(trail) == 1:
            # One note serves every use of the operator.
            self._remove([node for node in self.nodes if node.op == trail[0].op], finding)
        return not trail

    def _kind(self, trial: Trial, trail: Trail) -> Kind:
        if not trail or re.search(r"(?i)memory|alloc", trial.reason):
            return "limit"
        if re.search(r"unresolved custom op|Select TensorFlow op", trial.refusal or ""):
            return "operator"
        is_running = trial.was_running or (trial.stage == "crash" and self.must_run)
        is_chosen_by_data = self.must_run and any(map(self._flow.branches_on_data, trail[:-1]))
        if (is_running and self._flow.may_fail_on_data(trail[-1])) or is_chosen_by_data:
            return "data"
        return "crash" if trial.stage == "crash" else "refused"

    def _drop(self, finding: Finding) -> None:
        self.findings.append(finding)
        self._remove(finding.trail[:1] or self.nodes, finding)
        finding.hidden -= bool(finding.trail)

    def _remove(self, nodes: Iterable[Node], finding: Finding) -> None:
        gone = with_dependents(self.session.entry, nodes)
        kept = [node for node in self.nodes if node not in gone]
        finding.hidden += len(self.nodes) - len(kept)
        self.nodes = kept

    def _learn(self, trial: Trial, nodes: Sequence[Node], body: Graph | None = None) -> None:
        """Keep the shapes that these nodes gave. The others' may be the file's, and stale."""
        graphs = {callee: None for node in nodes for callee in node.callees}
        tensors = [(node.graph, tensor) for node in nodes for tensor in node.outputs]
        tensors += [(body, tensor) for tensor in body.inputs] if body else []
        for graph, tensor in tensors if trial.shapes else ():
            if (shape := trial.shapes[graph.index][tensor.index]) is not None:
                self.shapes[tensor] = tuple(shape)
        for graph in graphs:
            self._learn(trial, graph.nodes, graph)
