"""Naming the tensors that no operator made, such as those of `from_numpy`, `LongTensor` and `torch.load`.

PyTorch tells a function mode nothing of them. So a report looks for them in the user's variables and source.
"""

from __future__ import annotations

import ast
import dis
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from anftrace.engines.torch.eager.history import upstream
from anftrace.engines.torch.eager.live import LiveRecorder
from anftrace.engines.torch.eager.source import enclosing, end
from anftrace.engines.torch.following.recorder import UNNAMED
from anftrace.engines.torch.following.sites import is_users, position_of
from anftrace.engines.torch.ir.graph import Call, Node, Site, Wire

_MOST_ITEMS = 256
_STORES = ("STORE_NAME", "STORE_FAST", "STORE_GLOBAL", "STORE_DEREF")


def name_inputs(recorder: LiveRecorder, node: Node, frames: Iterable[FrameType]) -> None:
    """Those that `node` was computed from. The frames come outermost first, as that is nearest the maker."""
    history = [node, *upstream(node.operands)]
    unnamed = {each for each in history if each.op == "input" and each.name == UNNAMED}
    if not unnamed:
        return
    for code, name, value in _held_by(frames):
        if (wire := recorder.known(value)) and wire.node in unnamed:
            wire.node.name = name
            _place(wire.node, _assignment(code, name), recorder.root)
            unnamed.remove(wire.node)
    for user in history:
        if user.args and isinstance(first := user.args[0], Wire) and first.node in unnamed:
            _place(first.node, _receiver(user), recorder.root)


def _place(tensor: Node, site: Site | None, root: Call) -> None:
    """Make an input the result of the call at `site`, as if that were an operator."""
    match enclosing(site)[-1:] if site else None:
        case [ast.Call(ast.Attribute(_, name) | ast.Name(name))] if site:
            tensor.op, tensor.name, tensor.sites, tensor.call = "made", name, [site], root


def _held_by(frames: Iterable[FrameType]) -> Iterator[tuple[CodeType, str, object]]:
    """The user's variables, and then the first items of those that are lists, tuples or dicts."""
    variables = [
        (frame.f_code, name, value)
        for frame in frames
        if is_users((frame.f_code, 0))
        for name, value in frame.f_locals.items()
        if not name.startswith("_")
    ]
    yield from variables
    for code, name, value in reversed(variables):
        if type(value) in (list, tuple, dict):
            items = value.items() if type(value) is dict else enumerate(value)
            for key, item in itertools.islice(items, _MOST_ITEMS):
                if type(key) in (int, str):
                    yield code, f"{name}[{key!r}]", item


def _assignment(code: CodeType, name: str) -> Site | None:
    """The call in `name = call(...)`, if nothing else sets the variable."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    values = [a for a, b in itertools.pairwise(steps) if b.opname in _STORES and b.argval == name]
    is_parameter = name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    is_one_call = len(values) == 1 and values[0].opname.startswith("CALL") and not is_parameter
    return (code, values[0].offset) if is_one_call else None


def _receiver(user: Node) -> Site | None:
    """The first call in `torch.from_numpy(rows).float()`, whose tensor no variable ever holds."""
    match enclosing(user.sites[0])[-1:] if user.sites and is_users(user.sites[0]) else None:
        case [ast.Call(ast.Attribute(ast.Call() as maker, user.op))]:
            code = user.sites[0][0]
            calls = ((code, s.offset) for s in dis.get_instructions(code) if s.opname.startswith("CALL"))
            return next((site for site in calls if position_of(site)[1::2] == end(maker)), None)
    return None
