"""Following a run: a function mode makes a node of each operator, and module hooks a frame of each module."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode, redispatch_function

from anftrace import Frame, Tracer, annotate
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.following.adapter import TorchAdapter
from anftrace.engines.torch.following.building import built_at
from anftrace.engines.torch.following.sites import live_sites, raising_sites
from anftrace.engines.torch.ir.graph import Call, Node, Type, Wire, type_of
from anftrace.engines.torch.ir.integers import INTEGERS

# These only read a tensor's type, and are half of all calls.
QUERIES = {"size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "is_complex", "__len__"}
VIEWS = {"T", "mT", "H", "mH", "data", "real", "imag"}
COMPOSITES = {"multi_head_attention_forward"}  # written in Python, and worth following inside
PLAIN = {*INTEGERS, float, bool, str, type(None), type(...), torch.dtype}
_NO_TENSORS = {*PLAIN, dict, OrderedDict, set}  # most of a module's attributes
UNNAMED = "tensor"
_MAX_ITEMS = 256
_MAX_NESTING = 4
_innermost: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


class Layer(NamedTuple):
    path: str
    kind: str
    forward: Any
    arity: int | None  # of a `forward` that takes nothing but its plain parameters

    @classmethod
    def of(cls, module: nn.Module, path: str) -> Layer:
        forward = private.forward_of(module)
        code = getattr(forward, "__code__", None)
        is_plain = code and not (code.co_kwonlyargcount or code.co_flags & inspect.CO_VARKEYWORDS)
        return cls(
            path, private.class_name(module), forward, code.co_argcount - 1 if code and is_plain else None
        )


class Recorder(TorchFunctionMode):
    """Follows this thread. Only the last `memory` nodes keep their operands, so memory stays flat."""

    def __init__(self, root: Call, memory: int) -> None:
        super().__init__()
        self.tracer = Tracer(TorchAdapter(), name="torch")
        self.root = self.call = root
        self.recent: deque[Node] = deque(maxlen=memory)
        self.failure: tuple[BaseException, Frame] | None = None
        self._wires: dict[int, tuple[weakref.ref[torch.Tensor], Wire]] = {}
        self._layers: weakref.WeakKeyDictionary[nn.Module, Layer] = weakref.WeakKeyDictionary()
        self._open: list[tuple[nn.Module, Call, Frame, Frame]] = []
        self._thread = threading.get_ident()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(register_module_forward_pre_hook(self.enter_module))
            stack.enter_context(register_module_forward_hook(self.leave_module, always_call=True))
            stack.enter_context(_ignoring(r"Using `torch.compile\(module\)` when there are global hooks"))
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            stack.callback(_innermost.set, _innermost.get())
            _innermost.set(self)
            stack.callback(self._abandon)
            with self:
                yield

    def __exit__(self, *_: Any) -> None:
        """A notebook's cell may leave a mode of its own open above us."""
        modes = [private.pop_mode() for _ in range(private.mode_count())]
        if self in modes:
            modes.remove(self)
        for mode in reversed(modes):
            private.push_mode(mode)

    def is_following(self) -> bool:
        """Not in another thread, nor inside a nested check or trace."""
        return threading.get_ident() == self._thread and _innermost.get() is self

    def _abandon(self) -> None:
        """PyTorch skips the forward hooks on Ctrl-C."""
        if self._open:
            self.tracer.leave(self._open[0][2])
            self._open.clear()

    def frame_for(self, root: Call) -> contextlib.AbstractContextManager[object]:
        """A root without a name stands for a module, which gets its frame from the hooks."""
        return self.tracer.enter_evaluator(root) if root.name else contextlib.nullcontext()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or not self.is_following():
            return func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "call")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name not in VIEWS:
                return func(self.stand_in(args[0]))
        elif name in QUERIES and len(args) == 1 and not kwargs:
            return func(*args)
        node = Node(name, self.call)
        node.sites = live_sites(sys._getframe(1), self.call.base)
        if name in COMPOSITES:
            func = self._inside(func, types)
        return self.apply(node, func, args, kwargs or {})

    def _inside(self, func: Any, types: Any) -> Callable[..., Any]:
        def followed(*args: Any, **kwargs: Any) -> Any:
            with self:
                return redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]

        return followed

    def apply(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        node.args = [self.abstract(argument) for argument in args]
        if kwargs:
            node.kwargs = {key: self.abstract(argument) for key, argument in kwargs.items()}
        self.remember(node)
        with self.tracer.enter_node(node) as frame:
            try:
                is_cond = node.op == "cond" and isinstance(func, private.HigherOrderOperator)
                result = self.cond(node, *args) if is_cond else self.execute(node, func, args, kwargs)
            except Exception as error:
                if node.op in COMPOSITES and rules.clash_at(node):
                    self.failure = None  # Its own rule says more than that of an operator inside.
                self.note_failure(error, frame)
                raise
        self.note_results(node, result)
        return result

    def execute(self, node: Node, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return func(*args, **kwargs)

    def stand_in(self, tensor: Any) -> Any:
        """What an operator is given in place of this tensor."""
        return tensor

    def cond(self, node: Node, condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
        return self.branch(node, then if condition else otherwise, operands)

    def branch(self, node: Node, function: Any, operands: Sequence[Any]) -> Any:
        caller, arguments = self.call, Node("call", self.call)
        arguments.args, arguments.sites = self.abstract(list(operands)), node.sites
        self.call = Call(
            getattr(function, "__name__", "branch"), caller.path, function, arguments, sys._getframe()
        )
        node.callees = [*node.callees, self.call]
        try:
            with self.tracer.enter_evaluator(self.call), contextlib.nullcontext() if node.recorded else self:
                try:
                    return function(*operands)
                except Exception as error:
                    self.note_raise(error)
                    raise
        finally:
            self.call.base, self.call = None, caller

    def wire(self, tensor: torch.Tensor) -> Wire:
        type_ = type_of(tensor)
        wire = self.known(tensor)
        if wire is None:
            return self.introduce(tensor, "weight" if isinstance(tensor, nn.Parameter) else "input", UNNAMED)
        return wire if _is_same(wire.type, type_) else wire._replace(type=type_)

    def known(self, tensor: object) -> Wire | None:
        """An entry outlives its tensor, since a callback for each would cost more than the operator."""
        entry = self._wires.get(id(tensor))
        return entry[1] if entry and entry[0]() is tensor else None

    def introduce(self, tensor: torch.Tensor, op: str, name: str) -> Wire:
        """Name a tensor that no operator here has made."""
        node = Node(op, None)
        node.name, node.outputs = name, [type_of(tensor)]
        return self.tie(tensor, Wire(node, 0, node.outputs[0]))

    def adopt(self, model: nn.Module, path: str = "", *, renames: bool = False) -> None:
        """Learn the names of a model's modules and weights. With `renames`, also of those that have one."""
        for name, module in model.named_modules(prefix=path):
            if renames or module not in self._layers:
                self.meet(module, name.replace(private.COMPILED, "").replace("..", ".").strip("."))

    def meet(self, module: nn.Module, path: str) -> None:
        is_renamed = module in self._layers
        self._layers[module] = Layer.of(module, path)
        for held in (*private.own_tensors(module), vars(module)):
            for key, tensor in held.items():
                if type(tensor) in _NO_TENSORS or not isinstance(tensor, torch.Tensor):
                    continue
                # Of tied weights, the first name is the one that PyTorch lists.
                known = None if is_renamed else self.known(tensor)
                is_named = known and known.node.op == "weight" and known.node.name != UNNAMED
                if not is_named and not nn.parameter.is_lazy(tensor):
                    # A layer on its own has no path, and "weight `weight`" would say nothing.
                    owner = path or (private.class_name(module) if key in ("weight", "bias") else "")
                    weight = self.introduce(tensor, "weight", f"{owner}.{key}".lstrip("."))
                    weight.node.sites = built_at(module)[:1]
                    weight.node.is_buffer = not isinstance(tensor, nn.Parameter)

    def tie(self, tensor: torch.Tensor, wire: Wire) -> Wire:
        self._wires[id(tensor)] = weakref.ref(tensor), wire
        return wire

    def abstract(self, value: Any, depth: int = 0) -> Any:
        if type(value) in PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            return self.wire(value)
        if isinstance(value, slice):
            bounds = value.start, value.stop, value.step
            return slice(*(b if b is None or type(b) in INTEGERS else ... for b in bounds))
        if isinstance(value, list | tuple | dict) and len(value) <= _MAX_ITEMS and depth < _MAX_NESTING:
            if isinstance(value, dict):
                return {
                    key: self.abstract(item, depth + 1) for key, item in value.items() if type(key) is str
                }
            items = [self.abstract(item, depth + 1) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return type(value)

    def remember(self, node: Node) -> None:
        if len(self.recent) == self.recent.maxlen:
            self.recent[0].forget()
        self.recent.append(node)
        self.call.nodes.append(node)

    def note_results(self, node: Node, result: Any) -> None:
        results = result if isinstance(result, list | tuple) else (result,)
        outputs = node.outputs = []
        for tensor in results:
            if isinstance(tensor, torch.Tensor):
                type_, known = type_of(tensor), self.known(tensor)
                # An update in place leaves a tensor what it was: a weight stays that weight.
                wire = Wire(node, len(outputs), type_)
                is_new = known is None or not _is_same(known.type, type_)
                if is_new or (node.named and known and known.value != wire.value):
                    self.tie(tensor, wire)
                outputs.append(type_)

    def note_failure(self, error: BaseException, frame: Frame) -> None:
        if self.failure is None or self.failure[0] is not error:
            self.failure = error, frame
            clash = rules.explain(frame.obj, error)
            annotate(error, code=clash.code, blame=clash.blame)

    def has_noted(self, error: BaseException) -> bool:
        return self.failure is not None and self.failure[0] in (error, error.__cause__)

    def note_raise(self, error: BaseException, module: nn.Module | None = None) -> None:
        """Make a node of an error that no operator raised, such as an `assert` or a module's own check."""
        if self.has_noted(error):
            return
        node = Node("raise", self.call)
        node.sites = raising_sites(error.__traceback__)
        node.args, node.kwargs = self.call.node.args, self.call.node.kwargs
        if isinstance(module, nn.RNNBase):
            node.op = "rnn_module"
            node.args, node.kwargs = rules.recurrent_arguments(module, node, self.wire), {}
        self.remember(node)
        frame = self.tracer.enter_node(node)
        self.note_failure(error, frame)
        self.tracer.leave(frame, error)

    def enter_module(self, module: nn.Module, args: Sequence[Any]) -> None:
        if torch.compiler.is_dynamo_compiling() or not self.is_following():
            return
        base = sys._getframe(1)
        with private.no_function_modes():
            self.open_module(module, args, private.hooked_keywords(base), base)

    def meet_first(self, module: nn.Module, base: FrameType) -> None:
        """Name a module that is called, and is no part of any that we know."""
        path, kind = self.call.path, private.class_name(module)
        self.adopt(module, f"{path}.{kind}" if path else kind if self._open else "")

    def open_module(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], base: FrameType
    ) -> None:
        if module not in self._layers:
            self.meet_first(module, base)
        keywords = {key: self.abstract(argument) for key, argument in kwargs.items()}
        self.open_call(module, self._layers[module], list(map(self.abstract, args)), keywords, base)

    def open_call(
        self, module: nn.Module, layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any], base: FrameType
    ) -> None:
        """With wires in place of tensors."""
        caller, (path, kind, forward, _) = self.call, layer
        node = Node("call", caller)
        node.sites, node.args, node.kwargs = live_sites(base, caller.base), args, kwargs
        call = Call(path or kind, path, forward, node, base)
        call.kind, node.name, node.callees = kind, call.name, (call,)
        self.remember(node)
        # A model that is checked on its own is called from no line of the user's.
        outer = self.tracer.enter_node(node) if caller.name else None
        inner = self.tracer.enter_evaluator(call)
        self._open.append((module, caller, outer or inner, inner))
        self.call = call

    def leave_module(self, module: nn.Module, _args: Any, result: Any) -> None:
        if torch.compiler.is_dynamo_compiling() or not self._open or self._open[-1][0] is not module:
            return
        if Recorder.is_following(self):
            self.close_call(result, private.hooked_error())

    def close_call(self, result: Any, error: BaseException | None) -> None:
        module, caller, outer, inner = self._open.pop()
        if error is not None:
            with private.no_function_modes():
                self.note_raise(error, module)
        elif wire := self.known(result):
            node = self.call.node
            node.outputs = [wire.type]
            if wire.node.named:
                node.named = wire.node.named[wire.output : wire.output + 1]
        self.call.base, self.call = None, caller
        self.tracer.leave(inner, error)
        if outer is not inner:
            self.tracer.leave(outer, error)


@contextlib.contextmanager
def _ignoring(message: str) -> Iterator[None]:
    """Unlike `catch_warnings`, this keeps the filters that the user's code sets meanwhile."""
    warnings.filterwarnings("ignore", message)
    ours = warnings.filters[0]
    try:
        yield
    finally:
        warnings.filters[:] = [entry for entry in warnings.filters if entry is not ours]  # type: ignore[index]


def _is_same(a: Type, b: Type) -> bool:
    """Without comparing sizes that depend on data, which would raise."""
    if a[0] is not b[0] or a[1] is None or b[1] is None or len(a[1]) != len(b[1]):
        return False
    return all(m == n if type(m) is type(n) is int else type(m) is type(n) for m, n in zip(a[1], b[1]))
