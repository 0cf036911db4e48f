"""Decides which of a run's calls are replayed as CUDA graphs, and which the compiler fuses first.

A card runs a small network's kernels faster than Python can launch them. Views, encoder passes and built-in
steps go through `replayed`. The optimizer never does, so no rate is baked into a graph.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .. import distributed
from .graphs import Call, Graph, Result, Slot

Compile = Literal["auto"] | bool
Step = Callable[..., Any]

_SIGHTINGS = 2  # a call runs eagerly this often first, so that rare shapes cost no graph
WARM_UP_CALLS = _SIGHTINGS + 2  # one more records it, and the next checks it
_MOST_CALLS = 512  # that differ in a shape or a Python value
_MOST_SLOTS = 16  # passes that wait for their backward pass; a step of ProMix has 12
_MOST_BATCHES = 4  # in one call; a larger one is for scoring, and keeps the card busy anyway
_OWN_LAYERS = ("torch.nn.", "trainables.")

_active: "Replay | None" = None


class Replay:
    """One job's graphs, under its setting `compile`."""

    def __init__(self, setting: Compile, device: torch.device, batch_size: int) -> None:
        self.device, self.batch_size, self.fuses = device, batch_size, setting is True
        self.state = "off"  # "on" once a graph has passed its check, or else why replay was given up
        self.may_be_at_fault = False  # whether it has recorded or compiled anything
        self.replays = bool(setting) and device.type == "cuda" and distributed.world_size() == 1
        self._is_inside_a_call = False
        self._sightings: Counter[object] = Counter()
        self._graphs: dict[object, Graph] = {}
        self._slots = [Slot() for _ in range(_MOST_SLOTS)]
        self.compiled = cache(partial(torch.compile, dynamic=False))

    @contextmanager
    def active(self) -> Iterator[None]:
        """After an exception from here, a failed capture may have spoilt CUDA for this process."""
        global _active
        if self.fuses:
            torch.compiler.reset()  # or it stops compiling a function after earlier jobs' variants
        usual = torch.cuda.current_stream() if self.replays else None
        if usual:  # the default stream cannot be captured
            _change_stream(_own_stream(self.device))
        _active = self
        try:
            yield
        finally:
            _active = None
            if usual:
                _change_stream(usual)

    def call(self, function: Step, arguments: tuple[Any, ...], module: nn.Module | None) -> Result:
        if not (self._takes(arguments) and (found := _described(function, arguments, module))):
            return function(*arguments)
        self._is_inside_a_call = True
        try:
            call, key = found
            graph = self._graph_for(call, key)
            return graph.replay(call) if graph else call.eagerly()
        finally:
            self._is_inside_a_call = False

    def _takes(self, arguments: tuple[Any, ...]) -> bool:
        if not self.replays or self._is_inside_a_call:
            return False
        if torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cuda"):
            return False
        images = arguments[0]
        is_batch = isinstance(images, Tensor) and images.dim() == 4 and images.is_cuda
        return is_batch and len(images) <= _MOST_BATCHES * self.batch_size and not images.requires_grad

    def _graph_for(self, call: Call, key: object) -> Graph | None:
        """Returns the call's graph in the first free slot, once it has one that can be trusted."""
        slot = next((each for each in self._slots if not each.holders), None)
        key = key, slot
        if slot is None or (key not in self._sightings and len(self._sightings) >= _MOST_CALLS):
            return None
        self._sightings[key] += 1
        graph = self._graphs.get(key)
        try:
            if graph is None and self._sightings[key] > _SIGHTINGS:
                self.may_be_at_fault = True
                self._graphs[key] = Graph(call, slot)
            elif graph and not graph.is_checked:  # on a later call, so that whatever is stale shows
                if what := graph.difference(call):
                    self._give_up(f"a graph differed from eager mode in its {what}")
                else:
                    graph.is_checked, self.state = True, "on"
        except torch.OutOfMemoryError:
            self._give_up("the card has too little memory for the graphs")
        return graph if graph and graph.is_checked else None

    def _give_up(self, reason: str) -> None:
        logging.getLogger(__name__).warning("this job goes on without replay, because %s", reason)
        self.replays, self.state, self._graphs, self._slots = False, reason, {}, []
        self._sightings.clear()


@cache  # cuBLAS keeps a workspace for each stream that it has seen
def _own_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _change_stream(stream: torch.cuda.Stream) -> None:
    torch.cuda.synchronize()
    torch.cuda.set_stream(stream)


def _described(
    function: Step, arguments: tuple[Any, ...], module: nn.Module | None
) -> tuple[Call, object] | None:
    """Returns the call, and a key that holds all that a graph of it would bake in.

    Returns None if no key could, as with others' code in a layer or a hook, or weights that were swapped in.
    """
    parameters, buffers, numbers = list[Tensor](), list[Tensor](), list[float]()
    for layer in module.modules() if module is not None else []:
        is_hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
        if is_hooked or "forward" in vars(layer) or not type(layer).__module__.startswith(_OWN_LAYERS):
            return None
        parameters += [each for each in layer._parameters.values() if each is not None]
        buffers += [each for each in layer._buffers.values() if each is not None]
        numbers += [id(layer), *(each for each in vars(layer).values() if isinstance(each, int | float))]
    if any(not isinstance(each, nn.Parameter) or each._backward_hooks for each in parameters):
        return None
    trained = [each for each in dict.fromkeys(parameters) if each.requires_grad and torch.is_grad_enabled()]
    state = hash((*numbers, *map(id, trained), *(each.data_ptr() for each in parameters + buffers)))
    forms = [
        (each.shape, each.stride(), each.dtype) if isinstance(each, Tensor) else each for each in arguments
    ]
    return Call(function, arguments, trained, buffers), (function, state, *forms)


def replayed(function: Step, *arguments: Any, module: nn.Module | None = None) -> Any:
    """Returns `function(*arguments)`, from a graph if the job has one. The first argument is the images.

    The function may read only its arguments, constants and the state of `module`. Each value of an argument
    that is no tensor gets a graph of its own.
    """
    if _active is None or torch.compiler.is_compiling():
        return function(*arguments)
    return _active.call(function, arguments, module)


def fused(forward: Step, encoder: nn.Module, images: Tensor) -> Tensor:
    """Returns `forward(encoder, images)`. `compile: true` compiles training passes of whole batches."""
    job = _active
    is_training = encoder.training and torch.is_grad_enabled()
    if job and job.fuses and is_training and len(images) % job.batch_size == 0:
        job.may_be_at_fault = True
        return job.compiled(forward)(encoder, images)
    return forward(encoder, images)
