"""Tests of data that only guard a `raise`, as an `assert` does. One side of such a test is no way forward."""

from __future__ import annotations

import dis
import functools
from types import CodeType

from anftrace.engines.torch.ir.graph import Site

_FARTHEST = 200  # instructions from a test to its `raise`
_LEAVES = ("RETURN", "YIELD", "FOR_ITER")
_ACTS = ("STORE", "DELETE", "POP_TOP")


@functools.lru_cache(maxsize=256)
def passing_answer(site: Site) -> bool | None:
    """If this instruction's truth value only decides whether to raise, the one that doesn't."""
    steps, places = _instructions(site[0])
    index = max(place for offset, place in places.items() if offset <= site[1])
    index += steps[index].opname == "PRECALL"  # Python 3.11 makes some calls one instruction early.
    index += steps[index].opname.startswith("CALL")
    while steps[index].opname in ("TO_BOOL", "EXTENDED_ARG"):
        index += 1
    test = steps[index]
    if not (test.opname.startswith("POP_JUMP") and test.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_on = test.opname.endswith("TRUE")
    sides = {jumps_on: places[test.argval], not jumps_on: index + 1}
    answers = [answer for answer in sides if _only_raises(site[0], sides[not answer], sides[answer])]
    return answers[0] if len(answers) == 1 else None


@functools.lru_cache(maxsize=32)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    steps = list(dis.get_instructions(code))
    return steps, {step.offset: index for index, step in enumerate(steps)}


def _exit(steps: list[dis.Instruction], index: int) -> object:
    """The instructions of a plain `return` that starts here. The compiler copies one to each way there."""
    for end in range(index, min(index + 2, len(steps))):
        if steps[end].opname.startswith("RETURN"):
            return [(step.opname, step.arg) for step in steps[index : end + 1]]
    return None


def _only_raises(code: CodeType, start: int, other_side: int) -> bool:
    """Whether each way from `start` raises, or joins the other side having done nothing, as in `a and b`."""
    steps, places = _instructions(code)
    pending, raises = [(start, False)], False
    seen = set(pending)
    for index, has_acted in pending:
        step = steps[index]
        if step.opname == "RAISE_VARARGS":
            raises = True
            continue
        has_joined = index == other_side or _exit(steps, index) == (_exit(steps, other_side) or False)
        if has_joined and not has_acted:
            continue
        if has_joined or step.opname.startswith(_LEAVES) or len(pending) > _FARTHEST:
            return False
        following = [places[step.argval]] if step.opcode in dis.hasjrel else []
        if not step.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")) and index + 1 < len(steps):
            following.append(index + 1)
        new = {(place, has_acted or step.opname.startswith(_ACTS)) for place in following} - seen
        seen |= new
        pending += new
    return raises
