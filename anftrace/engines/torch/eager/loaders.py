"""Following a `DataLoader`: each tensor of a batch becomes a node at the line that built the loader."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, Subset, TensorDataset, default_collate
from torch.utils.weak import WeakIdKeyDictionary

from anftrace.engines.torch import private
from anftrace.engines.torch.eager.witness import Witness
from anftrace.engines.torch.eager.workers import Worker
from anftrace.engines.torch.following.building import constructing_sites
from anftrace.engines.torch.following.patching import patched
from anftrace.engines.torch.following.sites import live_sites, locate
from anftrace.engines.torch.ir.graph import Call, Node, Site, Wire, type_of

_MOST_ITEMS = 32  # of a list or dict in a batch
_MAX_NESTING = 3
_COLLATION = "anftrace: collation"
_built: Any = WeakIdKeyDictionary()
_loadings: Any = WeakIdKeyDictionary()


class Loading(NamedTuple):
    """What is known of one iterator over a loader."""

    built: Sequence[Site]
    batch_size: int | None
    samples: int | None  # in an epoch
    is_stacked: bool  # by `default_collate`, so that axis 0 counts the samples
    has_workers: bool


class Batch(Node):
    """One tensor of a batch. Its operand, if it has one, is what it was made of."""

    loading: Loading
    number: int  # in its epoch, from 0


class Collation(NamedTuple):
    """The samples that a `collate_fn` failed on. They are kept on the error."""

    samples: list[Any]
    is_default: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # They stay behind when the error goes to another process.


def collation_of(error: BaseException) -> Collation | None:
    return vars(error).get(_COLLATION)


class Loaders(Witness):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._first_sample: dict[tuple[Any, ...], Wire] | None = None
        self._rows: dict[tuple[int, int], Any] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            patched(DataLoader, "__init__", _note_build),
            patched(DataLoader, private.NEW_ITERATOR, self._start),
            patched(private.LoaderIterator, "__next__", self._next),
            patched(private.Fetcher, "__init__", self._new_fetcher),
        ):
            yield

    def _start(self, start: Any, loader: DataLoader[Any]) -> Any:
        if not self.recorder.is_following():
            return start(loader)
        sites, own = live_sites(sys._getframe(), self.recorder.call.base), loader.worker_init_fn
        if loader.num_workers:
            loader.worker_init_fn = Worker(own, locate(sites))
        try:
            iterator = start(loader)
        finally:
            loader.worker_init_fn = own
        batches: Any = loader.batch_sampler
        size, samples = batches.batch_size if type(batches) is BatchSampler else None, None
        if size and not isinstance(loader.dataset, IterableDataset):
            with contextlib.suppress(Exception):  # A sampler needn't have a length.
                samples = len(batches.sampler)
        is_stacked = batches is not None and loader.collate_fn is default_collate
        built = _built.get(loader) or sites
        _loadings[iterator] = Loading(built, size, samples, is_stacked, loader.num_workers > 0)
        return iterator

    def _next(self, fetch: Any, iterator: Any) -> Any:
        recorder, loading = self.recorder, _loadings.get(iterator)
        if loading is None or not recorder.is_following():
            return fetch(iterator)
        caller, rows, here = recorder.call, recorder.rows, sys._getframe()
        node = Node("call", caller)
        node.name, node.sites = "DataLoader", live_sites(here, caller.base)
        call = recorder.call = Call("DataLoader", caller.path, None, node, here)
        call.reads = caller.reads  # An `assert` in the dataset is explained as the caller's.
        recorder.rows, self._first_sample = self._rows, None
        del here  # A frame that holds itself would keep the batch alive.
        try:
            batch = fetch(iterator)
        finally:
            recorder.call, recorder.rows, call.base = caller, rows, None
        with private.no_function_modes():
            self._note_batch(batch, loading, iterator)
        return batch

    def _new_fetcher(self, initialise: Any, fetcher: Any, /, *args: Any, **kwargs: Any) -> None:
        initialise(fetcher, *args, **kwargs)
        if fetcher.auto_collation and self.recorder.is_following():
            fetcher.collate_fn = functools.partial(self._collate, fetcher.collate_fn)

    def _collate(self, collate_fn: Any, given: Any) -> Any:
        samples = list(given) if type(given) is list else []  # A `collate_fn` may sort its list.
        try:
            if samples and collate_fn is default_collate and self.recorder.is_following():
                return self._stack(given)
            return collate_fn(given)
        except Exception as error:
            vars(error)[_COLLATION] = Collation(samples, collate_fn is default_collate)
            raise

    def _stack(self, samples: list[Any]) -> Any:
        """Off the record, since the first sample tells where all of them came from."""
        recorder = self.recorder
        self._first_sample = {
            key: wire for key, tensor in _tensors_in(samples[0]) if (wire := recorder.known(tensor))
        }
        recorder.pause()
        try:
            return default_collate(samples)
        finally:
            recorder.resume()

    def _note_batch(self, batch: Any, loading: Loading, iterator: Any) -> None:
        recorder, (dataset, yielded) = self.recorder, private.progress(iterator)
        while type(dataset) is Subset:
            dataset = dataset.dataset
        for key, tensor in _tensors_in(batch):
            node = Batch("batch", recorder.call)
            node.loading, node.number, node.sites = loading, yielded - 1, loading.built
            if not loading.is_stacked:
                node.kwargs = {"whole": wire} if (wire := recorder.known(tensor)) else {}
            elif wire := (self._first_sample or {}).get(key):
                node.kwargs = {"sample": wire}
            elif type(dataset) is TensorDataset:
                node.kwargs = {"table": recorder.wire(dataset.tensors[key[0]])}
            node.outputs = [type_of(tensor)]
            node.args = [tuple(node.outputs[0][1] or ())]
            recorder.remember(node)
            recorder.tie(tensor, Wire(node, 0, node.outputs[0]))


def _note_build(initialise: Any, loader: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
    initialise(loader, *args, **kwargs)
    _built[loader] = constructing_sites(loader, sys._getframe(1))


def _tensors_in(value: Any, key: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield key, value
    elif isinstance(value, list | tuple | dict) and len(value) <= _MOST_ITEMS and len(key) < _MAX_NESTING:
        for part, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(item, (*key, part))
