"""The recorder of a real run. It keeps raw data, since a small operator takes only a microsecond or two."""

from __future__ import annotations

import dis
import sys
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import nn

from anftrace import Frame, Tracer, annotate
from anftrace.engines.torch import private, rules
from anftrace.engines.torch.eager.reading import ReadingAdapter
from anftrace.engines.torch.following.recorder import COMPOSITES, PLAIN, QUERIES, VIEWS, Recorder
from anftrace.engines.torch.following.sites import live_sites
from anftrace.engines.torch.ir.graph import Call, Node, Wire

Listener = Callable[[Node, Sequence[Any], Mapping[str, Any], Any], None]
"""Is told of an operator that has run: its node, arguments, keywords and result."""

_REMEMBERED_NODES = 4096  # more than one step of a large model needs, and a few megabytes
_REMEMBERED_STEPS = 4
_FORGOTTEN_AT_ONCE = 16
_MOST_TABLES = 64
_INDEX = torch.Tensor.__getitem__
_READS = {"shape", "size", "__len__"}
_UNRECORDED = {*QUERIES, "__set__", "__hash__", *private.BOOKKEEPING} - _READS
_ORDINARY = {torch.Tensor, nn.Parameter}  # Other tensors may have sizes that can't be compared.
_FAILURE = "anftrace: failure"  # a key that no attribute can have
_NO_KEYWORDS: dict[str, Any] = {}
_NO_ENTRY = (None, None)
_new = tuple.__new__
_is_dynamo_compiling = torch.compiler.is_dynamo_compiling


class Failure:
    """Where an error was raised. It is kept on the error, so that a caught one frees its tensors."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.args: Sequence[Any] = ()  # the real ones, if an operator raised it
        self.kwargs: Mapping[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It stays behind when the error goes to another process.


def failure_of(error: BaseException | None) -> Failure | None:
    return vars(error).get(_FAILURE) if error else None


def first_failed(error: BaseException) -> BaseException | None:
    """The error that has a `Failure`: this one, or one that was caught and raised again as this one."""
    chain = [error]
    for each in chain:
        if failure_of(each):
            return each
        # A handler that itself goes wrong has a new fault, and is not passing the old one on.
        earlier = each.__cause__ or (each.__context__ if _is_from_raise(each) else None)
        if earlier is not None and earlier not in chain:
            chain.append(earlier)
    return None


def _is_from_raise(error: BaseException) -> bool:
    entry = error.__traceback__
    while entry and entry.tb_next:
        entry = entry.tb_next
    return entry is not None and dis.opname[entry.tb_frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS"


class LiveRecorder(Recorder):
    def __init__(self, root: Call) -> None:
        super().__init__(root, _REMEMBERED_NODES)
        self.tracer = Tracer(ReadingAdapter(), name="torch")
        self.listeners: dict[str, list[Listener]] = {}  # by operator
        self._paused_above: int | None = None  # while paused, how many other modes were in force
        # While a loader fetches: by table and instruction, the table and the wire that its rows share.
        self.rows: dict[tuple[int, int], tuple[weakref.ref[torch.Tensor], Wire]] | None = None
        self._unwatched: nn.Module | None = None  # an open module that runs as if we weren't there
        self._most_wires = 2 * _REMEMBERED_NODES
        self._step_ends: deque[Node] = deque()

    def is_following(self) -> bool:
        # An exporter or a tracer would take what we read of a tensor for part of the model.
        return not (private.is_exporting() or private.is_jit_tracing()) and Recorder.is_following(self)

    def pause(self) -> None:
        """Get out of PyTorch's way, until `resume` or the next module. Even passing calls on is slow."""
        if (count := private.mode_count()) and private.mode_at(count - 1) is self:
            private.pop_mode()
            self._paused_above = count - 1

    def resume(self) -> None:
        if self._paused_above == private.mode_count():
            private.push_mode(self)
            self._paused_above = None

    def __exit__(self, *exception: Any) -> None:
        self._unwatched = None
        self.resume()
        super().__exit__(*exception)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or _NO_KEYWORDS
        if _is_dynamo_compiling():
            return func(*args, **kwargs)
        is_row = func is _INDEX and self.rows is not None and type(args[1]) is int
        if is_row and self.rows and (row := self.rows.get((id(args[0]), sys._getframe(1).f_lasti))):
            try:
                if row[0]() is args[0] and row[1].node.call:
                    result = func(*args)
                    self._wires[id(result)] = weakref.ref(result), row[1]
                    return result
            except IndexError:
                pass  # It fails again below, on the record.
        name = getattr(func, "__name__", "call")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name != "shape" and name not in VIEWS:
                return func(*args)
        if name in _UNRECORDED or not self.is_following():
            return func(*args, **kwargs)
        call, caller = self.call, sys._getframe(1)
        if name in _READS and len(args) == 1 + (name == "size" and len(args) == 2 and type(args[1]) is int):
            if name == "__len__":
                [site] = live_sites(caller, call.base)[:1] or [(caller.f_code, 0)]
            else:
                site = caller.f_code, caller.f_lasti
            call.reads[site] = self.wire(args[0])
            return func(*args, **kwargs)
        node = Node(name, call)
        node.sites, node.sequence = live_sites(caller, call.base), private.next_sequence()
        node.args = [item if type(item) in PLAIN else self.abstract(item) for item in args]
        if kwargs:
            node.kwargs = {
                k: item if type(item) in PLAIN else self.abstract(item) for k, item in kwargs.items()
            }
        self.remember(node)
        with self.tracer.enter_node(node) as frame:
            try:
                if name == "cond" and isinstance(func, private.HigherOrderOperator):
                    result = self.cond(node, *args)
                else:
                    result = (self._inside(func, types) if name in COMPOSITES else func)(*args, **kwargs)
            except Exception as error:
                if not failure_of(error):
                    self.note_failure(error, frame)
                    vars(vars(error)[_FAILURE]).update(args=args, kwargs=kwargs)
                raise
        if type(result) is torch.Tensor and not result.is_nested and self.known(result) is None:
            type_, node.made = (result.dtype, result.shape), weakref.ref(result)
            node.outputs, node.made_id = (type_,), id(result)
            self._wires[node.made_id] = node.made, _new(Wire, (node, 0, type_))
        else:
            self.note_results(node, result)
        if is_row and self.rows is not None and node.made:
            if len(self.rows) > _MOST_TABLES:
                self.rows.clear()
            self.rows[id(args[0]), caller.f_lasti] = weakref.ref(args[0]), self._wires[id(result)][1]
        for listener in self.listeners.get(name, ()):
            listener(node, args, kwargs, result)
        return result

    def abstract(self, value: Any, depth: int = 0) -> Any:
        if type(value) in _ORDINARY:
            entry: Any = self._wires.get(id(value))
            if (
                entry
                and entry[0]() is value
                and not value.is_nested
                and entry[1][2] == (value.dtype, value.shape)
            ):
                return entry[1]
        return super().abstract(value, depth)

    def remember(self, node: Node) -> None:
        if len(self.recent) == _REMEMBERED_NODES:
            self._forget(_FORGOTTEN_AT_ONCE)
        self.recent.append(node)
        self.call.nodes.append(node)

    def end_step(self) -> None:
        """Keep only the last few steps of a training loop. Small ones then stay in the processor's cache."""
        self._step_ends.append(self.recent[-1])
        if len(self._step_ends) > _REMEMBERED_STEPS and (end := self._step_ends.popleft()).call:
            self._forget(self.recent.index(end) + 1)

    def _forget(self, count: int) -> None:
        wires = self._wires
        for _ in range(count):
            node = self.recent.popleft()
            if node.made and node.made() is not None:
                if node.call is self.root:  # What a script made once and still holds keeps its story.
                    continue
            elif node.made and wires.get(node.made_id, _NO_ENTRY)[0] is node.made:
                del wires[node.made_id]
            node.forget()
        if len(wires) > self._most_wires:  # Weights, inputs and tuples of results leave entries too.
            self._wires = {key: entry for key, entry in wires.items() if entry[0]() is not None}
            self._most_wires = 2 * (len(self._wires) + _REMEMBERED_NODES)

    def living(self) -> dict[Node, torch.Tensor]:
        """A tensor of each node that still has one. For a report only: it keeps them alive."""
        found = ((wire.node, made()) for made, wire in list(self._wires.values()))
        return {node: tensor for node, tensor in found if tensor is not None}

    def has_noted(self, error: BaseException) -> bool:
        return first_failed(error) is not None

    def note_failure(self, error: BaseException, frame: Frame) -> None:
        vars(error)[_FAILURE] = Failure(frame.obj)
        clash = rules.explain(frame.obj, error)
        annotate(error, code=clash.code, blame=clash.blame)

    def meet_first(self, module: nn.Module, base: FrameType) -> None:
        if self._open:
            super().meet_first(module, base)
        else:
            self.adopt(_owner_of(module, base), renames=True)

    def enter_module(self, module: nn.Module, args: Sequence[Any]) -> None:
        if _is_dynamo_compiling() or self._unwatched is not None or not self.is_following():
            return
        if self._paused_above is not None:  # An optimizer has failed, and the script goes on.
            self.resume()
        base, layer = sys._getframe(1), self._layers.get(module)
        wires = list(map(self.known, args))
        if layer and layer.arity == len(args) and None not in wires:  # Nothing need be asked of PyTorch.
            return self.open_call(module, layer, wires, _NO_KEYWORDS, base)
        with private.no_function_modes():
            keywords = private.hooked_keywords(base)
            self.open_module(module, args, keywords, base)
        if _skips_padding(module, args, keywords):
            self._unwatched = module
            self.pause()

    def close_call(self, result: Any, error: BaseException | None) -> None:
        if self._unwatched is not None:
            self._unwatched = None
            self.resume()
        super().close_call(result, error)


def _skips_padding(module: nn.Module, args: Sequence[Any], keywords: Mapping[str, Any]) -> bool:
    """For inference, an encoder gives zeros at padded places. Under any function mode it does not."""
    if not isinstance(module, nn.TransformerEncoder) or module.training or not module.use_nested_tensor:
        return False
    padding = args[2] if len(args) > 2 else keywords.get("src_key_padding_mask")
    is_learning = torch.is_grad_enabled() and any(weight.requires_grad for weight in module.parameters())
    return padding is not None and not is_learning


def _owner_of(module: nn.Module, frame: FrameType | None) -> nn.Module:
    """The model that a layer belongs to, where a method other than `forward` calls it, as Lightning's do."""
    while frame and (frame := frame.f_back):
        if frame.f_code.co_argcount and frame.f_code.co_varnames[0] == "self":
            owner = frame.f_locals.get("self")
            if not isinstance(owner, nn.Module):
                break
            module = owner if any(part is module for part in owner.modules()) else module
    return module
