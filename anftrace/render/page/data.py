"""A report as the data that the page's scripts read. Records refer to each other by index."""

from __future__ import annotations

from collections import Counter
from typing import Any

from anftrace.info.location import callers
from anftrace.info.text import displayed, plural, printable, shorten
from anftrace.info.value import Value
from anftrace.render.conditions import is_about_accepted_sizes, proviso, reasons
from anftrace.render.page.boxes import Box, arrange, stored_members
from anftrace.render.page.lines import Lines
from anftrace.render.page.scene import Scene
from anftrace.render.story import blamed_part, stories
from anftrace.render.text import format_text
from anftrace.report.folding import Fold, fold
from anftrace.report.records import Diagnostic, Node, Scalar, errors_first, is_undecided
from anftrace.report.report import Report
from anftrace.report.whole import Link, Member

Record = dict[str, Any]
_LONGEST_NAME = 300


def page_data(report: Report) -> Record:
    scene, lines = Scene(report), Lines()
    for excerpt in report.whole.excerpts if report.whole else ():
        lines.add(excerpt)
    diagnostics = [_diagnostic(d, scene, lines) for d in errors_first(report.diagnostics)]
    stored = stored_members(scene.members)
    boxes = arrange(scene.members, scene.modules, stored)
    holder = {item: index for index, box in enumerate(boxes) for item in box.items}
    nodes = [_node(member, holder[n], n in stored, lines) for n, member in enumerate(scene.members)]
    return {
        "title": _name(scene.modules[0].name),
        "headline": printable(_headline(report)),
        "text": format_text(report),
        "inputs": [_name(argument) for argument in report.inputs],
        "outputs": [_name(argument) for argument in report.outputs],
        "notes": [printable(note) for note in dict.fromkeys(scene.notes) if note],
        "diagnostics": diagnostics,
        "nodes": nodes,
        "boxes": [_box(box, holder.get(box)) for box in boxes],
        "links": [_link(link) for link in scene.links],
        "routes": scene.routes,
        "lines": [[line.file, line.number, line.text, line.caveat] for line in lines.found],
    }


def _headline(report: Report) -> str:
    counts: Counter[str] = Counter()
    for diagnostic in report.diagnostics:
        counts["undecided" if is_undecided(diagnostic) else diagnostic.severity] += 1 + diagnostic.left_out
    parts = [plural(counts[kind], kind) for kind in ("error", "warning") if counts[kind]]
    if counts["undecided"]:
        parts.append(f"{plural(counts['undecided'], 'place')} could not be checked")
    # Neither a snapshot nor the live stack need have looked for faults.
    if parts or report.graph or any(diagnostic.code == "stack" for diagnostic in report.diagnostics):
        return ", ".join(parts)
    return f"ok: no error found{proviso(report.accepts)}"


def _name(text: object) -> str:
    return printable(shorten(str(text), _LONGEST_NAME))


def _paragraph(text: str) -> str:
    return "\n".join(map(displayed, text.splitlines()))


def _box(box: Box, parent: int | None) -> Record:
    return {"name": _name(box.name), "parent": parent}


def _type(value: Value | None) -> list[str] | str | None:
    """A dtype and its sizes; or the whole as text, where there is no axis to click."""
    if value is None:
        return None
    if value.kind != "tensor" or not value.shape:
        return _name(value)
    return [_name(value.dtype), *("?" if size is None else _name(size) for size in value.shape)]


def _share(node: Node) -> float | None:
    share = node.attributes.get("share")
    if isinstance(share, int | float) and not isinstance(share, bool) and share >= 0:  # NaN is not
        return min(share, 1)
    return None


def _fact(value: Scalar) -> str:
    return f"{value:.6g}" if isinstance(value, float) else _name(value)


def _node(member: Member, box: int, is_stored: bool, lines: Lines) -> Record:
    node, share = member.node, _share(member.node)
    facts = {key: value for key, value in node.attributes.items() if key != "share" or share is None}
    optional = {
        "op": node.op and _name(node.op),
        "scope": node.scope and _name(node.scope),
        "stored": is_stored,
        "operands": [[port.member, port.result] for port in member.operands],
        "returns": member.returns,
        "lines": lines.add_with_callers(node.location),
        "facts": [[_name(key), _fact(value)] for key, value in facts.items()],
    }
    return {
        "name": _name(node.name),
        "box": box,
        "results": [[_name(result.name), _type(result.value)] for result in member.results],
        **{key: value for key, value in optional.items() if value},
        **({} if share is None else {"share": share}),
    }


def _link(link: Link) -> list[object]:
    """A row, since there are many. Sizes are text, as JavaScript would round a large one."""
    size, formula = "?" if link.size is None else _name(link.size), link.formula and _name(link.formula)
    return [
        link.port.member,
        link.port.result,
        link.facet,
        link.index,
        size,
        link.sources,
        link.effect,
        formula,
    ]


def _diagnostic(diagnostic: Diagnostic, scene: Scene, lines: Lines) -> Record:
    node, starts = scene.place(diagnostic)
    told = reasons(diagnostic) if is_about_accepted_sizes(diagnostic) else stories(diagnostic)
    notes: list[Record] = [
        {
            "text": _paragraph(text),
            "node": step and scene.find(step),
            "line": step and lines.add(step.location),
        }
        for text, step in told
    ]
    notes += [{"text": _paragraph(r.message), "line": lines.add(r.location)} for r in diagnostic.remarks]
    notes += [{"text": _paragraph(note)} for note in diagnostic.notes]
    if diagnostic.left_out:
        notes.append({"text": f"{diagnostic.left_out:,} more of this kind were left out"})
    origins = []
    for lineage, start in zip(diagnostic.origins, starts):
        operand = diagnostic.operands[lineage.operand]
        parts = (operand.value, blamed_part(lineage))
        text = f"{operand.name}: {', '.join(str(part) for part in parts if part)}"
        origins += [] if start is None else [{"text": _name(text), "link": start}]
    return {
        "severity": diagnostic.severity,
        "code": _name(diagnostic.code),
        "message": _paragraph(diagnostic.message),
        "node": node,
        "origins": origins,
        "frames": _frames(diagnostic, scene, lines),
        "notes": notes,
        "help": [_paragraph(way) for way in diagnostic.help.split("\n\n")] if diagnostic.help else [],
    }


def _frames(diagnostic: Diagnostic, scene: Scene, lines: Lines) -> list[Record]:
    """The inference stack, innermost last, with the calls that an exporter flattened away."""

    def enclosing(node: Node) -> Record:
        return {"text": _name(f"in {node.name}"), "node": scene.find(node), "line": lines.add(node.location)}

    frames = [enclosing(node) for node in diagnostic.outside]
    for entry in fold(diagnostic.stack):
        if isinstance(entry, Fold):
            frames.append({"text": _name(f"... {entry.text}")})
            continue
        call = diagnostic.stack[entry]
        sites = [site for site in callers(call.location) if not site.in_library] if call.location else []
        first, *rest = (*reversed(sites), call.location)
        frames.append({"text": _name(call), "line": lines.add(first), "call": _name(call.name)})
        frames += [{"text": _name(site.function or ""), "line": lines.add(site)} for site in rest if site]
    return frames + [enclosing(node) for node in diagnostic.within]
