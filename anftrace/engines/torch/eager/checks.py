"""An error that no operator raised: an `assert`, or a library's own check of its arguments."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from anftrace import Facet, Location
from anftrace.engines.torch import private
from anftrace.engines.torch.eager.live import Failure
from anftrace.engines.torch.eager.reading import SizeReader
from anftrace.engines.torch.eager.source import enclosing, span_of
from anftrace.engines.torch.eager.witness import Finding, Witness
from anftrace.engines.torch.following.sites import is_machinery, is_users
from anftrace.engines.torch.ir.graph import Node, Site, Wire
from anftrace.engines.torch.ir.integers import Measured

_MOST_TENSORS = 6
_EINOPS_LENGTH = re.compile(r"Shape mismatch, (?:can't divide axis of length )?(\d+)")


class OwnChecks(Witness):
    def explain(self, error: BaseException, failure: Failure, finding: Finding) -> None:
        node = failure.node
        frames = [entry for entry in _frames(error) if not is_machinery(entry[1])]
        if node.op != "raise" or not frames:
            return
        innermost = frames[-1]
        users = [entry for entry in frames if is_users(entry[1])]
        shown = users[-1:] or frames[:1]
        is_in_module = node.call is not self.recorder.root
        held: dict[str, tuple[Any, Location | None]] = {}
        for frame, site in (innermost, *shown) if is_in_module and not users else (*shown, innermost):
            held = held or dict(self._tensors_at(frame, site))
        if held:
            node.args, node.kwargs = (), {name: held[name][0] for name in list(held)[:_MOST_TENSORS]}
            node.uses = {name: use for name, (_, use) in held.items() if use}
        if is_in_module and isinstance(error, TypeError | AttributeError) and _was_given_an_array(node):
            finding.help = "the module was given a NumPy array; `torch.from_numpy` makes a tensor of it"
        finding.blame = [*_tested_sizes(node, innermost[1]), *_einops_axes(node, error)]

    def _tensors_at(self, frame: FrameType, site: Site) -> Iterator[tuple[str, Any]]:
        """The variables that hold tensors, in a statement or in the test that leads to it."""
        variables = frame.f_globals | dict(frame.f_locals)
        for part in _deciding(site):
            for syntax in ast.walk(part):
                value = _looked_up(syntax, variables)
                items = value if isinstance(value, list | tuple) else [value]
                if any(isinstance(item, torch.Tensor) for item in items):
                    use = span_of(syntax, site) if is_users(site) else None
                    yield ast.unparse(syntax), (self.recorder.abstract(value), use)


def _was_given_an_array(node: Node) -> bool:
    """Of an argument that is no tensor, a node keeps the class."""
    given = [*node.call.node.args, *node.call.node.kwargs.values()] if node.call else []
    return any(isinstance(kind, type) and kind.__name__ == "ndarray" for kind in given)


def _frames(error: BaseException) -> Iterator[tuple[FrameType, Site]]:
    entry = error.__traceback__
    while entry:
        yield entry.tb_frame, (entry.tb_frame.f_code, entry.tb_lasti)
        entry = entry.tb_next


def _deciding(site: Site) -> list[ast.AST]:
    """The test of an `assert` or of the `if` around a `raise`; or else the expression that failed."""
    path = enclosing(site)
    statements = [syntax for syntax in path if isinstance(syntax, ast.stmt)]
    match statements[-2:]:
        case [*_, ast.Assert(test)] | [ast.If(test), ast.Raise()]:
            return [test]
        case [*_, ast.For(_, header) | ast.If(header) | ast.While(header) as whole] if whole is path[-1]:
            return [header]  # Python 3.11 gives the whole statement as the place of its first line.
    return path[-1:] if len(path) > 1 else []


def _looked_up(syntax: ast.AST, variables: dict[str, Any]) -> Any:
    """A variable, or a plain item or attribute of one. None of the user's code is run for it."""
    match syntax:
        case ast.Name(name):
            return variables.get(name)
        case ast.Subscript(whole, ast.Constant(key)) if isinstance(
            items := _looked_up(whole, variables), dict
        ):
            return dict.get(items, key)
        case ast.Attribute(owner, name):
            own = getattr(_looked_up(owner, variables), "__dict__", {})
            holders: Sequence[Any] = [own, *(own.get(table, {}) for table in private.TENSOR_TABLES)]
            return next((holder[name] for holder in holders if name in holder), None)
    return None


def _tested_sizes(node: Node, site: Site) -> Iterator[tuple[int, Facet]]:
    """The axes that the failed test is about. Their tensors join the node's operands."""
    if node.call is None:
        return
    reader = SizeReader([site, *node.sites[1:]], node.call)
    pending = [test for test in _deciding(site) if not isinstance(test, ast.Call | ast.Raise)]
    for syntax in pending:
        size = reader.value(syntax)
        if not isinstance(size, Measured):
            pending += ast.iter_child_nodes(syntax)
            continue
        sources: list[Any] = size.size.sources()
        for read, (_, axis) in sources:
            wire: Wire = read.node.args[0]
            if wire not in node.operands:
                node.kwargs = {**node.kwargs, wire.node.name or wire.node.op.strip("_"): wire}
            yield node.operands.index(wire), axis


def _einops_axes(node: Node, error: BaseException) -> Iterator[tuple[int, Facet]]:
    """einops says how long the axis is that doesn't fit, but not which it is."""
    if type(error).__name__ == "EinopsError" and (found := _EINOPS_LENGTH.search(str(error))):
        for index, wire in enumerate(node.operands[:1]):
            yield from (
                (index, axis) for axis, size in enumerate(wire.type[1] or ()) if size == int(found[1])
            )
