"""How reports read a linked dump. An object is a call or a node, and needs no context."""

from __future__ import annotations

from anftrace import Adapter, Facet, Location, Origin, Ref, Value
from anftrace.engines.mindspore import rules
from anftrace.engines.mindspore.arguments import Arguments
from anftrace.engines.mindspore.linking import module_path
from anftrace.engines.mindspore.nodes import Call, Node

_NAMED = ("input", "weight", "constant", "parameter")
_PLUMBING = {"tuple", "make_dict", "make_keyword_arg", "constant", "Return", "return", "StopGradient"}


class DumpAdapter(Adapter):
    """The failing node's operands are given, as they include spans and what is blamed further in."""

    def __init__(self, failing: Node, operands: list[Ref], scope: str) -> None:
        self.failing, self.failing_operands, self.failing_scope = failing, operands, scope

    def label(self, obj: Call | Node, ctx: None) -> str:
        return obj.name if isinstance(obj, Call) or obj.op in _NAMED else obj.op

    def op(self, obj: Call | Node, ctx: None) -> str | None:
        return obj.op if isinstance(obj, Node) else None

    def scope(self, obj: Call | Node, ctx: None) -> str | None:
        if isinstance(obj, Call):
            return None
        return module_path(self.failing_scope if obj is self.failing else obj.scope)

    def location(self, obj: Call | Node, ctx: None) -> Location | None:
        return obj.location

    def value(self, obj: Call | Node, ctx: None) -> Value | None:
        return obj.value if isinstance(obj, Node) else None

    def attributes(self, obj: Call | Node, ctx: None) -> dict[str, object]:
        if isinstance(obj, Call):
            return {"frames left out": obj.left_out} if obj.left_out else {}
        facts: dict[str, object] = {"round": "earlier"} if obj.is_earlier else {}
        if obj is not self.failing:
            return facts | (
                {"may be stale": obj.stale_value} if obj.value is None and obj.stale_value else {}
            )
        if "-" in self.failing_scope:
            facts["cell"] = self.failing_scope.removeprefix("Default/")
        operands = [ref.node for ref in self.failing_operands]
        if stale := [f"{n.name} was {n.stale_value}" for n in operands if n.value is None and n.stale_value]:
            facts["may be stale"] = f"{', '.join(stale)} in the first round"
        return facts

    def parameters(self, obj: Call | Node, ctx: None) -> list[Node]:
        return obj.parameters if isinstance(obj, Call) else []

    def nodes(self, obj: Call | Node, ctx: None) -> list[Ref]:
        if isinstance(obj, Node):
            return []
        nodes = dict.fromkeys(node for activation in obj.activations for node in activation.nodes.values())
        shown = [n for n in nodes if n is obj.at or not (n.is_lookup or n.op in _PLUMBING or n.op in _NAMED)]
        return [Ref(node, name=node.name) for node in shown]

    def operands(self, obj: Call | Node, ctx: None) -> list[Ref]:
        if obj is self.failing:
            return self.failing_operands
        return [reference(leaf) for leaf in Arguments(obj).leaves] if isinstance(obj, Node) else []

    def origin(self, ref: Ref, facet: Facet) -> Origin | None:
        return rules.origin(ref.node, facet)


def reference(node: Node) -> Ref:
    return Ref(node, name=node.op if node.is_lookup else node.name)
