"""Records one call and its backward pass as CUDA graphs, replays them, and compares that with eager mode."""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

Result = Tensor | dict[str, Tensor]  # a dict holds a step's loss terms

_NOISE_MULTIPLE = 4  # replay may be this much further from an eager pass than a second eager pass is
# Two eager passes may also agree by luck. It is mostly backward kernels that sum in no fixed order.
_ROUNDING = {"output": 1e-6, "gradients": 1e-3, "buffers": 1e-6, "random numbers": 0}


class Call(NamedTuple):
    """A function with its arguments, and the state that it trains and changes."""

    function: Callable[..., Result]
    arguments: Sequence[Any]
    parameters: list[Tensor]
    buffers: list[Tensor]

    @property
    def inputs(self) -> list[Tensor]:
        return [each for each in self.arguments if isinstance(each, Tensor)]

    def eagerly(self) -> Result:
        return self.function(*self.arguments)


class Slot:
    """The memory of one pass, from its start to the end of its backward pass.

    All graphs of a slot share it. So a method whose batches take many sizes pays only for the largest.
    """

    def __init__(self) -> None:
        self.pool: list[Any] = []  # that of its first graph
        self.holders: weakref.WeakSet[Any] = weakref.WeakSet()  # the pass whose backward pass is yet to come
        self._tensors: dict[object, Tensor] = {}

    def tensor(self, name: object, like: Tensor) -> Tensor:
        """Returns a tensor outside the pool, through which values enter or leave the slot's graphs."""
        key = name, like.shape, like.stride(), like.dtype
        if key not in self._tensors:
            self._tensors[key] = torch.zeros_like(like)
        return self._tensors[key]


@contextmanager
def _recording(graph: torch.cuda.CUDAGraph, pool: list[Any]) -> Iterator[None]:
    """Captures on the current stream. That runs nothing, so it changes no state."""
    with ExitStack() as ending:
        ending.callback(gc.enable)
        gc.disable()  # freeing an old graph during a capture is an error
        graph.capture_begin(*pool)
        ending.callback(graph.capture_end)
        yield


def _as_tensor(result: Result) -> Tensor:
    return torch.stack(list(result.values())) if isinstance(result, dict) else result


class Graph:
    """A recorded call. Its Python values, and the addresses of the tensors that it reads, are baked in."""

    def __init__(self, call: Call, slot: Slot) -> None:
        _effects(call, call.eagerly)  # cuDNN must choose its kernels before the capture
        self.slot, self.is_checked = slot, False
        given = [
            slot.tensor(place, each) if isinstance(each, Tensor) else each
            for place, each in enumerate(call.arguments)
        ]
        self.inputs = call._replace(arguments=given).inputs
        buffers = [slot.tensor(id(each), each) for each in call.parameters]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with _recording(self.forward, slot.pool):
            result = call.function(*given)
            output = _as_tensor(result)
        slot.pool = [self.forward.pool()]
        self.names = list(result) if isinstance(result, dict) else None
        self.output, self.parameters = output.detach(), call.parameters
        if call.parameters:
            self.upstream = torch.zeros_like(output)
            with _recording(self.backward, slot.pool):
                found = torch.autograd.grad(output, call.parameters, self.upstream, allow_unused=True)
                self.gradients = {
                    place: buffers[place] for place, each in enumerate(found) if each is not None
                }
                torch._foreach_copy_(list(self.gradients.values()), [found[each] for each in self.gradients])

    def replay(self, call: Call) -> Result:
        output = _Replayed.apply(self, call.inputs, *self.parameters)
        return dict(zip(self.names, output.unbind(), strict=True)) if self.names else output

    def difference(self, call: Call) -> str | None:
        """Takes the call both ways from one state, which it restores. Returns what differs, if anything."""
        first, second = _effects(call, call.eagerly), _effects(call, call.eagerly)
        for name, replayed in _effects(call, lambda: self.replay(call)).items():
            eager, noise = first[name], (second[name] - first[name]).norm()
            if (replayed - eager).norm() > _NOISE_MULTIPLE * noise + _ROUNDING[name] * eager.norm():
                return name
        return None


class _Replayed(torch.autograd.Function):
    """Gives autograd copies of a graph's results, since the slot's next replay writes over them."""

    @staticmethod
    def forward(ctx: Any, graph: Graph, inputs: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.graph = graph
        if parameters:
            graph.slot.holders.add(ctx)
        for given, each in zip(graph.inputs, inputs, strict=True):
            given.copy_(each)
        graph.forward.replay()
        return graph.output.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        graph: Graph = ctx.graph
        if ctx not in graph.slot.holders or torch.is_grad_enabled():
            raise RuntimeError("a replayed pass can be differentiated only once")
        graph.slot.holders.clear()
        graph.upstream.copy_(upstream)
        graph.backward.replay()
        copies = torch._foreach_mul(list(graph.gradients.values()), 1)  # all in one launch
        by_place = dict(zip(graph.gradients, copies, strict=True))
        return None, None, *map(by_place.get, range(len(graph.parameters)))


def _effects(call: Call, take: Callable[[], Result]) -> dict[str, Tensor]:
    """Returns all that taking the call gives and changes, as one vector for each kind, and undoes it."""
    # Through `data`, or autograd would refuse the earlier passes of this step, which saved these buffers.
    buffers = [each.data for each in call.buffers]
    before, device = [each.clone() for each in buffers], call.inputs[0].device
    with torch.random.fork_rng(devices=[device]):
        try:
            output = _as_tensor(take())
            found = {"output": [output], "buffers": buffers, "random numbers": [torch.rand(4, device=device)]}
            if call.parameters:
                upstream = output.detach().cos()
                gradients = torch.autograd.grad(output, call.parameters, upstream, allow_unused=True)
                found["gradients"] = [each for each in gradients if each is not None]
            return {name: _as_vector(tensors) for name, tensors in found.items() if tensors}
        finally:
            for each, value in zip(buffers, before, strict=True):
                each.copy_(value)


def _as_vector(tensors: list[Tensor]) -> Tensor:
    """What is not finite becomes a number, so that it equals itself and nothing else."""
    return torch.cat([each.detach().flatten().float() for each in tensors]).nan_to_num(1e9, 1e9, -1e9)
