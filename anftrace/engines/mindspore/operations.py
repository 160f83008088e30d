"""From a statement to a node: the operator's real name, and operands without the packing around them."""

from __future__ import annotations

import re

from anftrace import Value
from anftrace.engines.mindspore import brackets
from anftrace.engines.mindspore.dump import function_name, is_block_name
from anftrace.engines.mindspore.nodes import Node
from anftrace.engines.mindspore.types import EXTERNAL, FUNCTION, is_tensor

_PREFIX = re.compile(r"(?:\w+::)?(?:S[-_]Prim[-_]|PrimFunc_|MultitypeFuncGraph[-_])?([\w.-]*)")
_INTEGER = re.compile(r"(?:[IU](?:8|16|32|64)|Bool)\((-?[0-9]{1,19})\)")
_SCALAR = re.compile(r"B?F(?:16|32|64)\((.{1,30})\)")
_NAMESPACE = re.compile(r"\b(\w+): '(?:Namespace:)?([\w.]*)")
_MODULES = {"mindspore", "ms", "ops", "mint", "mnp", "F", "P"}
_PACKS = {"MakeTuple", "make_tuple", "MakeList", "make_list"}
_PICKS = {"getitem", "TupleGetItem", "tuple_getitem", "list_getitem"}
_LONGEST_NAME = 40


def constant(text: str, *, is_item: bool = False) -> Node:
    """What is written out in place of an operand or a callee."""
    if text.startswith("@"):
        name = "block" if is_block_name(text[1:]) else function_name(text[1:])
        return Node(name, text, is_lookup=True)
    if integer := _INTEGER.fullmatch(text):
        name = str(integer[1] != "0") if text.startswith("Bool") else integer[1]
        return Node("constant", name, numbers=[int(integer[1])])
    if text.startswith(("(", "[")) and not is_item:
        return Node("tuple", "tuple", [constant(item, is_item=True) for item in brackets.split(text[1:-1])])
    name = scalar[1] if (scalar := _SCALAR.fullmatch(text)) else text
    name = "Tensor" if name.startswith("Tensor(") else name[:_LONGEST_NAME]
    return Node("constant", name, text=text[1:-1] if text.startswith('"') else None)


def primitive(text: str) -> Node:
    """A callee that is given by name, in any version's spelling."""
    name = match[1] if (match := _PREFIX.match(text)) else ""
    name = name.rpartition("-")[2] or "?"
    return Node(name, name, is_builtin=True, is_lookup=True, attributes=text)


def resolved(namespace: str, symbol: str, value: Value | None) -> Node:
    """A name that is looked up in a cell, a module or Python's operators."""
    kind, module = found.groups() if (found := _NAMESPACE.search(namespace)) else ("", "")
    symbol = symbol.rpartition("::")[2]
    is_member = kind == "ClassMember"
    name = f"self.{symbol}" if is_member else symbol.removeprefix("__ms_").removesuffix("_func__")
    if value not in (None, FUNCTION, EXTERNAL):
        return Node("constant", name)
    is_builtin = not is_member and (module.partition(".")[0] == "mindspore" or symbol in _MODULES)
    return Node(name, name, is_builtin=is_builtin, is_lookup=True)


def attribute(owner: Node, name: str, value: Value | None) -> Node:
    """`ops.relu`, `self.layer.weight`, `x.reshape` or `x.T`."""
    source = owner.source
    is_data = value not in (None, FUNCTION, EXTERNAL)
    if source.is_lookup and not source.is_method:
        path = f"{source.op}.{name}"[-2 * _LONGEST_NAME :]
        if is_data:
            return Node("constant", path)
        op = name if source.is_builtin else path
        return Node(op, op, is_builtin=source.is_builtin, is_lookup=True, is_stale=owner.is_stale)
    is_builtin = is_tensor(owner.value or owner.stale_value)
    return Node(name, name, [owner], is_builtin=is_builtin, is_method=True, is_lookup=not is_data)


def application(callee: Node, operands: list[Node]) -> Node:
    function = callee.source
    if function.is_builtin and function.is_lookup:
        if function.op in _PACKS:
            return Node("tuple", "", operands)
        if function.op in ("DoUnpackCall", "unpack_call") and operands:
            return _spread(operands[0], operands[1:])
    return _call(callee, operands)


def _call(callee: Node, operands: list[Node]) -> Node:
    function = callee.source
    if not function.is_lookup:  # The function is a result itself: `ops.Add()(x, y)`, `layers[i](x)`.
        if function.op.lower() == "switch":
            return Node("if", "", [callee])
        is_class = function.is_builtin and function.op[:1].isupper() and not function.operands
        name = function.op if callee.name.startswith("%") else callee.name
        if name == "getitem" and function.operands:
            name = f"{function.operands[0].name}[...]"
        return Node(function.op if is_class else name, "", operands, is_builtin=is_class)
    node = Node(function.op, "", function.operands + operands, attributes=function.attributes)
    node.is_builtin, node.is_method = function.is_builtin, function.is_method
    while len(node.keywords) < len(operands):
        argument = node.operands[position := -1 - len(node.keywords)].source
        if argument.op != "make_keyword_arg" or len(argument.operands) != 2:
            break
        node.operands[position] = argument.operands[1]
        node.keywords.append(argument.operands[0].text or "")
    node.keywords.reverse()
    return node


def _spread(callee: Node, packs: list[Node]) -> Node:
    """`f(*args, **kwargs)`, which is how any call with a keyword is written."""
    operands: list[Node] = []
    named: dict[str, Node] = {}
    for pack in packs:
        if pack.items is not None:
            operands += pack.items
        elif (entries := _entries(pack)) is not None:
            named |= entries
        else:
            return Node(_call(callee, []).op, "", packs)
    node = _call(callee, operands + list(named.values()))
    node.keywords = list(named)
    return node


def fold(node: Node) -> None:
    """Make `-1` or `4 * 5` the constant that it is to a reader."""
    is_literal = node.operands and all(part.op == "constant" and part.numbers for part in node.operands)
    if is_literal and node.numbers and node.numbers[0] is not None:
        node.op, node.name, node.operands, node.location = "constant", str(node.numbers[0]), [], None


def without_keyword(node: Node) -> Node:
    is_packed = node.source.op == "make_keyword_arg" and len(node.source.operands) == 2
    return node.source.operands[1] if is_packed else node


def _entries(node: Node) -> dict[str, Node] | None:
    if node.source.op != "make_dict" or len(node.source.operands) != 2:
        return None
    keys, values = (part.items for part in node.source.operands)
    return None if keys is None or values is None else {k.text or k.name: v for k, v in zip(keys, values)}


def unpacked(callee: Node, operands: list[Node]) -> Node | None:
    """The node that a call gives back, if it only takes out what was packed before."""
    if len(operands) != 2 or not callee.is_builtin:
        return None
    op, (first, second) = callee.op, operands
    if op == "Depend":
        return first
    if op == "extract_keyword_arg":
        return second
    if op == "dict_getitem":
        return (_entries(first) or {}).get(second.text or "")
    if op in _PICKS and (items := first.items) and second.source.op == "constant" and second.source.numbers:
        index = second.source.numbers[0]
        return items[index] if index is not None and -len(items) <= index < len(items) else None
    return None
