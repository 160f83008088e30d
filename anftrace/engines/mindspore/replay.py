"""Replaying a dump's stack through the hooks, down to the line that the user can change."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from anftrace import Collector, Location, Ref, Report, Tracer
from anftrace.engines.mindspore import messages, notes
from anftrace.engines.mindspore.adapter import DumpAdapter, reference
from anftrace.engines.mindspore.arguments import Arguments
from anftrace.engines.mindspore.blame import find_clash
from anftrace.engines.mindspore.dump import Dump, in_framework, in_users_code
from anftrace.engines.mindspore.linking import Linker
from anftrace.engines.mindspore.markers import read_markers
from anftrace.engines.mindspore.nodes import Call, Node
from anftrace.engines.mindspore.spans import operand_spans


def replay(dump: Dump) -> Report:
    markers = read_markers(dump)
    linker = Linker(dump, markers)
    calls = _without_wrappers(linker.calls())
    calls += _from_traceback(dump, calls)
    code, headline, is_verbatim = messages.summarise(dump.message)
    faults = Collector()
    if not calls:
        remarks = [*([] if is_verbatim else notes.quote(dump)), *notes.damage(dump, markers)]
        if dump.message:
            faults.add(headline, code=code, notes=remarks)
        else:
            faults.add(
                "the failure can't be read from this dump",
                severity="note",
                code="undecided.dump",
                notes=remarks,
            )
        return faults.report()

    shown = calls[: _focus(calls) + 1]
    inner = calls[len(shown) - 1 :]
    failing = shown[-1].at
    if diagnosis := find_clash(inner, dump.message, is_complete=dump.is_complete):
        code, headline, is_verbatim = diagnosis.code, diagnosis.headline, False
    elif not dump.message:
        headline = f"inference failed at `{failing.op}`"
    elif failing.op == "raise":
        code, headline = "value.assert", f"the model raised: {headline}"
    operands = _operands(failing, linker, code)
    blame = [(_position(operands, node), facet) for node, facet in (diagnosis.blamed if diagnosis else ())]
    # A function's graph is shared by all the cells that call it, and has the scope of the first.
    scopes = [call.at.scope for call in calls if call.name.endswith("construct")] or [failing.scope]
    remarks = [] if is_verbatim else notes.quote(dump)
    remarks += [*notes.whereabouts(inner), *notes.rounds(markers, operands), *notes.damage(dump, markers)]
    tracer = Tracer(DumpAdapter(failing, operands, scopes[-1]))
    with contextlib.ExitStack() as frames:
        for call in shown:
            frames.enter_context(tracer.enter_evaluator(call))
            frames.enter_context(tracer.enter_node(call.at))
        faults.add(headline, code=code, blame=blame, notes=remarks)
    return faults.report()


def _without_wrappers(calls: list[Call]) -> list[Call]:
    """Drop the graphs that MindSpore made up: around the entry, a gradient, or a call with keywords."""

    def is_written(call: Call) -> bool:
        here, whole = call.at.location, call.location
        is_placed = here is not None and (whole is None or _place(here) != _place(whole))
        return is_placed and not (call is calls[0] and call.name.endswith("_wrapper"))

    written = [call for call in calls[:-1] if is_written(call)]
    return written + [call for call in calls[-1:] if call.location or call.at.location or not written]


def _from_traceback(dump: Dump, calls: Sequence[Call]) -> list[Call]:
    """The frames whose graphs were cut off. The traceback at the top still has their lines."""
    places = {_place(call.at.location) for call in calls if call.at.location}
    if dump.is_complete and places:
        return []
    reached = max((i for i, line in enumerate(dump.traceback) if _place(line) in places), default=-1)
    return [
        Call("<cut off>", line, [], Node("?", "?", location=line)) for line in dump.traceback[reached + 1 :]
    ]


def _place(location: Location) -> tuple[object, ...]:
    return location.file, location.line, location.col


def _focus(calls: Sequence[Call]) -> int:
    """The innermost call in the user's code; else in another package; else in a layer of MindSpore's."""

    def rank(index: int) -> tuple[bool, bool, bool, int]:
        call = calls[index]
        # An operator's implementation borrows the location of its use, so the function's own decides.
        place = call.location or call.at.location
        is_outside = place is not None and not in_framework(place)
        return in_users_code(place), is_outside, not is_outside and call.name.endswith("construct"), index

    return max(range(len(calls)), key=rank)


def _operands(failing: Node, linker: Linker, code: str) -> list[Ref]:
    if failing.op == "if":
        results = linker.branch_results(failing) if code.endswith(".join") else []
        # A branch that is not written out, such as a missing `else`, has the place of the `if`.
        return [
            Ref(n, name="result", use=None if n.location == failing.location else n.location) for n in results
        ]
    leaves = [] if failing.op == "raise" else Arguments(failing).leaves
    if spans := operand_spans(failing):
        return [replace(reference(leaf), use=span, name=_text(span)) for leaf, span in zip(leaves, spans)]
    return [_spelled_out(leaf) for leaf in leaves]


def _spelled_out(node: Node) -> Ref:
    """A number such as `%7` means something only in the listing."""
    return Ref(node, name=f"{node.op}(...)") if node.name.startswith("%") else reference(node)


def _text(span: Location) -> str:
    return (span.text or "")[(span.col or 1) - 1 : (span.end_col or 1) - 1]


def _position(operands: list[Ref], node: Node) -> int:
    """Where a blamed node is among the operands. One from inside a layer, such as its weight, is added."""
    nodes = [operand.node for operand in operands]
    if found := [i for i, n in enumerate(nodes) if n is node] or [
        i for i, n in enumerate(nodes) if n.source is node.source
    ]:
        return found[0]
    if nodes and nodes[0].source.op == "if" and (nodes[0].name, nodes[0].value) == (node.name, node.value):
        operands[0] = replace(operands[0], node=node)  # A layer's input, which its `if` left as it was.
        return 0
    operands.append(Ref(node, name="the layer's input") if node.op == "parameter" else _spelled_out(node))
    return len(operands) - 1
