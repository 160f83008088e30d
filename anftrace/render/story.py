"""Where a size came from, in a sentence."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import NamedTuple

from anftrace.info.text import plural
from anftrace.report.records import SOURCE_OPS, Diagnostic, Lineage, Step

_MAX_TOLD = 5


class Story(NamedTuple):
    sentence: str
    step: Step | None = None  # the one whose source line is worth showing


def facet_name(facet: str, index: int | None) -> str:
    return {"count": "the element count", "dtype": "the dtype", "rank": "the rank"}.get(
        facet, f"{facet} {index}"
    )


def blamed_part(lineage: Lineage) -> str:
    """The few words that go beside a blamed operand."""
    if lineage.facet == "count":
        return f"{_size(lineage)} elements"
    if lineage.facet in ("dtype", "rank"):
        return f"rank {_size(lineage)}" if lineage.facet == "rank" else ""
    index = lineage.element if lineage.axis is None else lineage.axis
    return f"{facet_name(lineage.facet, index)} is {_size(lineage)}"


def stories(diagnostic: Diagnostic) -> list[Story]:
    found = [_story(lineage) for lineage in diagnostic.origins if lineage.steps]
    if len(diagnostic.origins) == 2 and (baked := _baked_in(*diagnostic.origins)):
        return [baked]
    return list({story.sentence: story for story in found}.values())


def _baked_in(one: Lineage, other: Lineage) -> Story | None:
    """The classic export mistake: a constant holds a size that the model lets vary."""
    for fixed, free in ((one, other), (other, one)):
        if len(fixed.steps) == len(free.steps) == 1:
            constant, source = fixed.steps[0], free.steps[0]
            if constant.op == "constant" and source.index is not None and _is_dynamic(source):
                where = f"{facet_name(source.facet, source.index)} of {_who(source)}"
                return Story(
                    f"{_size(fixed)} is fixed in {_who(constant)}, but {where} is dynamic", _worth(constant)
                )
    return None


def _is_dynamic(step: Step) -> bool:
    return step.op == "input" and str(step.index) in str(step.attributes.get("dynamic axes", "")).split(",")


def _story(lineage: Lineage) -> Story:
    steps = lineage.steps
    subject = f"rank {_size(lineage)}" if lineage.facet == "rank" else _size(lineage)
    roots = [step for index, step in enumerate(steps) if not any(index in s.sources for s in steps[:index])]
    if lineage.facet == "count":
        return _count_story(lineage, roots)
    path = _main_path(steps, steps[0])
    start, changes = path[0], [step for step in path if step.effect == "changed"]
    if not changes:
        sentence = f"{subject} {_source(start)}"
        moved = (
            path[-1]
            if len(path) > 1 and (path[-1].facet, path[-1].index) != (start.facet, start.index)
            else None
        )
        if moved is None:
            return Story(sentence, _worth(start))
        verb = "moved to" if start.facet == moved.facet else "used as"
        place = f"{verb} {facet_name(moved.facet, moved.index)}"
        shown = _worth(moved)
        return Story(f"{sentence}, {place} {'here' if shown else f'by `{moved.name}`'}", shown)
    last = changes[-1]
    if len(last.sources) > 1 and last.formula:
        return _merge_story(lineage, subject, last)
    key = _key_step(path)
    return Story(f"{subject} was {_history(start, changes, key, lineage.omitted)}", _worth(key))


def _main_path(steps: tuple[Step, ...], last: Step) -> list[Step]:
    """From where a facet was set to `last`, along the sources that lead to an input if any does."""
    reaches_input = [False] * len(steps)
    for index in reversed(range(len(steps))):
        reaches_input[index] = steps[index].op == "input" or any(
            reaches_input[s] for s in steps[index].sources
        )
    path = [last]
    while sources := path[-1].sources:
        path.append(steps[next((source for source in sources if reaches_input[source]), sources[0])])
    return path[::-1]


def _history(start: Step, changes: list[Step], key: Step, omitted: int) -> str:
    part = f" ({facet_name(start.facet, start.index)})" if start.index is not None else ""
    told = [f"{_size(start)} {'in' if start.op in SOURCE_OPS else 'at'} {_who(start)}{part}"]
    skipped = 0
    for position, step in enumerate(changes):
        if len(changes) > _MAX_TOLD and step is not key and 1 <= position < len(changes) - 2:
            skipped += 1
            continue
        if skipped:
            told.append(f"then {plural(skipped + omitted, 'more step')}")
            skipped = omitted = 0
        told.append(f"{_size(step)} after `{step.name}`")
    return ", ".join(told)


def _key_step(path: list[Step]) -> Step:
    """The step that matters most: the last whose division left a remainder, else the last change."""
    changes = [step for step in path if step.effect == "changed"]
    return next((step for step in reversed(changes) if rounds(step)), changes[-1])


def rounds(step: Step) -> bool:
    """Whether the step's formula divides, and the size that came in doesn't divide evenly."""
    division = re.search(r"^\D*(\d+).*?//? (\d+)", step.formula or "")
    return division is not None and int(division[2]) > 0 and int(division[1]) % int(division[2]) != 0


def _merge_story(lineage: Lineage, subject: str, step: Step) -> Story:
    parts = [lineage.steps[source] for source in step.sources]
    verb = "merged" if re.fullmatch(r"\w+( x \w+)+", step.formula or "") else "computed"
    return Story(
        f"{subject} is {step.formula}, {_list_parts(lineage, parts)}, {verb} by `{step.name}`", _worth(step)
    )


def _count_story(lineage: Lineage, roots: list[Step]) -> Story:
    changed = [step for step in lineage.steps if step.effect == "changed"]
    sentence = f"{_size(lineage)} elements come from {_list_parts(lineage, roots)}"
    return Story(sentence, _worth(changed[0] if changed else lineage.steps[0]))


def _list_parts(lineage: Lineage, parts: list[Step]) -> str:
    """Several sources: one phrase for neighbouring axes of a node, else a phrase each."""
    first, last = parts[0], parts[-1]
    if len(parts) > 1 and all(
        a.name == b.name
        and not a.sources
        and not b.sources
        and a.index is not None
        and a.index + 1 == b.index
        for a, b in pairwise(parts)
    ):
        noun = "axes" if first.facet == "axis" else "elements"
        return f"{noun} {first.index} {'and' if len(parts) == 2 else 'to'} {last.index} of {_who(first)}"
    phrases = []
    for part in parts[:_MAX_TOLD]:
        path = _main_path(lineage.steps, part)
        start, changes = path[0], [step for step in path if step.effect == "changed"]
        where = f"{facet_name(start.facet, start.index)} of {_who(start)}"
        if changes:
            phrases.append(f"{_size(part)} after `{changes[-1].name}` ({_size(start)} in {where})")
        else:
            phrases.append(f"{_size(part)} in {where}")
    return "; ".join(phrases) + ("; ..." if len(parts) > _MAX_TOLD else "")


def _source(step: Step) -> str:
    part = facet_name(step.facet, step.index)
    if step.op in SOURCE_OPS:
        return f"is {part} of {_who(step)}"
    if step.effect == "unknown":
        return f"is {part} of {_who(step)}, and can't be followed further"
    return f"is set by {_who(step)}" + (f", as {part}" if step.index is not None else "")


def _who(step: Step) -> str:
    return f"{step.op} `{step.name}`" if step.op in SOURCE_OPS else f"`{step.name}`"


def _worth(step: Step) -> Step | None:
    """The step, if its line would tell the reader something. An input's declaration doesn't."""
    return step if step.location is not None and step.op not in ("input", "parameter") else None


def _size(sized: Step | Lineage) -> str:
    return "?" if sized.size is None else str(sized.size)
