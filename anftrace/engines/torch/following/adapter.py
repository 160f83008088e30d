"""How reports read the nodes and calls of a PyTorch run."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from anftrace import Adapter, Facet, Location, Origin, Ref, Value
from anftrace.engines.torch import rules
from anftrace.engines.torch.following.sites import (
    is_outside_torch,
    is_users,
    locate,
    span_within,
    written_arguments,
)
from anftrace.engines.torch.ir.graph import Call, Node, Site, Wire, to_value, wires_in


class TorchAdapter(Adapter):
    """Given `flat`, a call lists those nodes as its own, and module paths alone group them."""

    def __init__(self, flat: Iterable[Node] | None = None) -> None:
        self._flat = flat

    def key(self, obj: Node | Call, ctx: None) -> Hashable:
        return obj

    def label(self, obj: Node | Call, ctx: None) -> str:
        if isinstance(obj, Call) or obj.name:
            return obj.name or ""
        # The one operator of a module such as `nn.Linear` is best known by the module's path.
        call = obj.call
        if call and call.path and getattr(call.function, "__module__", "").startswith("torch.nn"):
            return call.name if len(call.nodes) == 1 or obj.op == "rnn_module" else self.op(obj, ctx) or ""
        return self.op(obj, ctx) or ""

    def op(self, obj: Node | Call, ctx: None) -> str | None:
        if isinstance(obj, Call):
            return None
        if obj.op == "call" and obj.callees:
            return obj.callees[0].kind
        return obj.call.kind if obj.op == "rnn_module" and obj.call else rules.plain_name(obj.op)

    def scope(self, obj: Node | Call, ctx: None) -> str | None:
        if isinstance(obj, Call):
            return obj.path
        return obj.recorded[1] if obj.recorded else obj.call.path if obj.call else None

    def location(self, obj: Node | Call, ctx: None) -> Location | None:
        if isinstance(obj, Call):
            return None
        if obj.recorded:
            return obj.recorded[0]
        if self._flat is not None and obj.call:  # With no stack of calls beside it, a location names them.
            return locate(_sites_out_to_top(obj))
        return locate(obj.sites if obj.op == "call" else _sites_out_to_user(obj))

    def value(self, obj: Node | Call, ctx: None) -> list[Value]:
        return list(map(obj.value, range(len(obj.outputs)))) if isinstance(obj, Node) else []

    def attributes(self, obj: Node | Call, ctx: None) -> dict[str, object]:
        if isinstance(obj, Node) and obj.is_buffer and self._flat is not None:
            return {"buffer": True}
        return {"class": obj.kind} if isinstance(obj, Call) and obj.path and obj.kind else {}

    def operands(self, obj: Node | Call, ctx: None) -> list[Ref]:
        if isinstance(obj, Call):
            return []
        refs = [self.reference(wire) for wire in obj.operands]
        if obj.op in ("raise", "collate") and not obj.args:  # The tensors in play go by their variables.
            names = [name for name, value in obj.kwargs.items() for _ in wires_in(value)]
            return [replace(ref, name=name, use=obj.uses.get(name)) for ref, name in zip(refs, names)]
        has_failed = not obj.outputs
        if has_failed and obj.sites and obj.op not in ("call", "cond"):
            for index, use in self._uses(obj):
                text = (use.text or "")[(use.col or 1) - 1 : (use.end_col or 1) - 1]
                refs[index] = replace(
                    refs[index], use=use, name=text if text.isidentifier() else refs[index].name
                )
        if has_failed and obj.op == "cond":
            refs = [replace(ref, use=self.location(ref.node, None)) for ref in refs]
        return refs

    def _uses(self, node: Node) -> Iterator[tuple[int, Location]]:
        """Where operands are written, by their index, if the user's own line calls the operator."""
        location = self.location(node, None)
        is_direct = is_users(node.sites[0]) and not node.op.startswith("__r")
        written = written_arguments(location, node.op) if location and is_direct else None
        if location is None or written is None:
            return
        positional, keywords = written
        if positional and ast.unparse(positional[0]).partition(".")[0] in ("torch", "F", "nn"):
            positional = positional[1:]
        if len(positional) != len(node.args):
            return
        index = 0
        for argument, expression in zip(
            [*node.args, *node.kwargs.values()], [*positional, *map(keywords.get, node.kwargs)]
        ):
            pairs = [(argument, expression)]
            if (
                isinstance(expression, ast.List | ast.Tuple)
                and type(argument) in (list, tuple)
                and len(argument) == len(expression.elts)
            ):
                pairs = list(zip(argument, expression.elts))
            for item, source in pairs:
                if isinstance(item, Wire) and source and (use := span_within(location, source)):
                    yield index, use
                index += len(list(wires_in(item)))

    def callees(self, obj: Node | Call, ctx: None) -> Iterable[Call]:
        return obj.callees if isinstance(obj, Node) and self._flat is None else ()

    def nodes(self, obj: Node | Call, ctx: None) -> Iterable[Node]:
        if self._flat is not None:
            return [node for node in self._flat if node.op != "call"]
        return obj.nodes if isinstance(obj, Call) else ()

    def parameters(self, obj: Node | Call, ctx: None) -> Iterator[Ref]:
        if isinstance(obj, Call):
            names = positional_names(obj.function)[bool(obj.kind) :]
            positional = [(names[i] if i < len(names) else f"arg{i}", v) for i, v in enumerate(obj.node.args)]
            for name, argument in (*positional, *obj.node.kwargs.items()):
                for index, wire in enumerate(wires_in(argument)):
                    yield self.reference(wire, name if wire is argument else f"{name}[{index}]")

    def origin(self, ref: Ref, facet: Facet) -> Origin | None:
        node: Node = ref.node
        if node.results:
            return Origin([(self.reference(wire), facet) for wire in node.results[ref.output]])
        return rules.origin(node, ref.output, facet)

    def reference(self, wire: Wire, name: str | None = None) -> Ref:
        node = wire.node
        # `module.double()` changes a weight with no operator to show for it.
        # An operator that fails in the backward pass is shown without its result.
        if not node.outputs or to_value(wire.type) != to_value(node.outputs[wire.output]):
            node = Node(node.op if node.call is None else "changed", None)
            node.name, node.outputs = wire.node.name, [wire.type] * (wire.output + 1)
        return Ref(node, output=wire.output, name=name)


def _sites_out_to_user(node: Node) -> list[Site]:
    """An operator inside a library's module is written on the user's line that calls the module."""
    sites, call = list(node.sites), node.call
    while call and not any(map(is_users, sites)):
        if not any(map(is_outside_torch, sites)):
            sites += [site for site in call.node.sites if is_outside_torch(site)][:1]
        if not any(map(is_users, sites)):
            sites += [site for site in call.node.sites if is_users(site)][:1]
        call = call.node.call
    return sites


def _sites_out_to_top(node: Node) -> list[Site]:
    """A node's own sites, and then the user's lines that call each module around it."""
    sites, call = _sites_out_to_user(node), node.call
    is_reached = any(map(is_users, node.sites))
    while call:
        own = [site for site in call.node.sites if is_users(site)]
        sites += own if is_reached else own[1:]
        is_reached = is_reached or bool(own)
        call = call.node.call
    return sites


def positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def library_line(node: Node) -> list[tuple[str, Location]]:
    """A report stands at the user's own line. If the failure is in a library under it, a note shows where."""
    sites = _sites_out_to_user(node)
    # PyTorch's own code is worth showing only where it refuses something in so many words.
    first = next((site for site in sites if is_outside_torch(site) or node.op == "raise"), None)
    location = locate([first]) if first and not is_users(first) and any(map(is_users, sites)) else None
    if location is None:
        return []
    if location.end_line != location.line:
        line = (location.text or "").partition("\n")[0]
        location = replace(location, text=line, end_line=location.line, end_col=len(line) + 1)
    return [("inside the library, it fails here", location)]
