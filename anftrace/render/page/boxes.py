"""The boxes that open and close: modules, and runs of nodes where a module is too long to draw at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from anftrace.report.records import STORED_OPS
from anftrace.report.whole import Member, Module

_MOST_ITEMS = 100  # in one box
_RUN = 25


@dataclass(eq=False, slots=True)
class Box:
    name: str
    items: list[Box | int] = field(default_factory=list)  # boxes and members, in the order that they run


def stored_members(members: Sequence[Member]) -> set[int]:
    """Weights, constants and their copies. The page draws one only when it is asked about."""
    stored: set[int] = set()
    for index, member in enumerate(members):
        is_copy = member.node.op == "Identity" and any(port.member in stored for port in member.operands)
        if is_copy or member.node.op in STORED_OPS:
            stored.add(index)
    return stored if len(stored) < len(members) else set()


def arrange(members: Sequence[Member], modules: Sequence[Module], stored: set[int]) -> list[Box]:
    """Every box, each before those inside it. The first is the whole graph."""
    boxes = [Box(module.name) for module in modules]
    entered = {0}
    for index, member in enumerate(members):
        module = member.module
        boxes[module].items.append(index)
        while module not in entered:
            entered.add(module)
            parent = modules[module].parent or 0
            boxes[parent].items.append(boxes[module])
            module = parent
    kept = {
        box
        for box, module in zip(boxes, modules)
        if module.is_function or _is_worth_a_box(box, members, stored)
    }
    found = boxes[:1]
    for box in found:
        box.items = [
            part
            for item in box.items
            for part in ([item] if isinstance(item, int) or item in kept else item.items)
        ]
        if sum(item not in stored for item in box.items) > _MOST_ITEMS:
            box.items = _in_runs(box.items, members, stored)
            kept.update(item for item in box.items if isinstance(item, Box))
        found += [item for item in box.items if isinstance(item, Box)]
    return found


def _is_worth_a_box(box: Box, members: Sequence[Member], stored: set[int]) -> bool:
    """A layer of one operator is drawn as that operator, once for each time that it is called."""
    own = {item for item in box.items if isinstance(item, int)}
    if len(own) < len(box.items):
        return True
    drawn = own - stored
    return any(port.member in drawn for index in drawn for port in members[index].operands)


def _in_runs(items: list[Box | int], members: Sequence[Member], stored: set[int]) -> list[Box | int]:
    """At most about 25 runs. One that is itself too long is divided in its turn."""
    count = sum(item not in stored for item in items)
    length = max(_RUN, -(-count // _RUN))
    runs: list[list[Box | int]] = [[]]
    drawn = 0
    for item in items:
        runs[-1].append(item)
        if item not in stored:
            drawn += 1
            if drawn % length == 0 and drawn < count:
                runs.append([])

    def name(item: Box | int) -> str:
        return item.name if isinstance(item, Box) else members[item].node.name

    ends = ([item for item in run if item not in stored] for run in runs)
    return [Box(f"{name(shown[0])} … {name(shown[-1])}", run) for run, shown in zip(runs, ends)]
