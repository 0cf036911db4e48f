"""A stand-in `cuda:0` with real values, for machines without a card.

Tensors stay CPU tensors. A mark on their storage says that they are "on the card". A TorchFunctionMode
answers `.device` and `.is_cuda` from that mark, hands it on to results, and refuses what CUDA refuses.
A graph is the list of its operations with their very buffers, so it shows stale inputs, baked-in numbers,
results that were written over, and waits during a capture. The stand-in cannot show missing kernels, memory
use, speed, NCCL, or all that CUDA refuses to capture.
"""

import contextlib
import os
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # optimizers import it late, when it would see the patched `torch.cuda`
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
NAME = "Fake GPU"
ILLEGAL_ADDRESS = "CUDA error: an illegal memory access was encountered"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
NOT_WHILE_CAPTURING = "CUDA error: operation not permitted when stream is capturing"

_RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "normal"),
    *("multinomial", "bernoulli", "bernoulli_", "uniform_", "normal_", "exponential_", "random_"),
    *("dropout", "dropout2d"),
}
_READS_BACK = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal"}
_SHAPED_BY_VALUES = {"nonzero", "unique", "bincount", "masked_select"}
_MATMUL = {"matmul", "__matmul__", "mm", "bmm", "mv", "addmm", "linear"}
_MAY_MIX_DEVICES = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "backward", "grad"}
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "lift_fresh", "scalar_tensor", "_record_function")
_DEVICE_ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False}

_SITECUSTOMIZE = """\
import sys


class Hook:
    def find_spec(self, name, path, target=None):
        if name.startswith("trainables") and not vars(self):
            self.has_run = True
            import fake_gpu

            fake_gpu.install(**{options!r})


sys.meta_path.insert(0, Hook())
"""

_cards = []
_for_life = contextlib.ExitStack()


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def _mark(result):
    for tensor in _tensors([result]):
        tensor.untyped_storage().on_card = True
    return result


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _layout(tensor):
    return tensor.dtype, *(
        step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size != 1
    )


class _Watcher(TorchDispatchMode):
    """Hands each operation that would launch a kernel to `take`, which carries it out."""

    def __init__(self, card, take):
        super().__init__()
        self.card, self.take = card, take

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_free = func.is_view or torch.Tag.inplace_view in func.tags or func.__name__.startswith(_NO_KERNEL)
        with torch._C.DisableTorchFunction():
            if is_free or self.card.is_on_host:
                return func(*args, **kwargs or {})
            return self.take(func, args, kwargs or {})


def _pinned(value):
    """Returns tensors with the same memory, whose shapes and autograd history no later operation changes."""
    if isinstance(value, list | tuple):
        return [_pinned(each) for each in value]
    return value.data if isinstance(value, Tensor) else value


class _Graph:
    """`torch.cuda.CUDAGraph`. A capture must compute to learn shapes, so it undoes that as it ends."""

    def __init__(self, card):
        self.card, self.operations, self.floats = card, [], []

    def capture_begin(self, pool=None):
        card = self.card
        if card.stream == "default" or card.is_capturing:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream, one at a time")
        card.is_capturing, self._pool = True, pool or SimpleNamespace(latest=None)
        self._random, self._before, self._made = card.generator.get_state(), {}, set()
        self._watcher = _Watcher(card, self._record).__enter__()

    def _record(self, func, args, kwargs):
        for tensor in _tensors([*args, *kwargs.values()]):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._made and storage.data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        result = func(*args, **kwargs)
        new = {}
        for place, tensor in enumerate(_tensors([result])):
            if (
                address := tensor.untyped_storage().data_ptr()
            ) not in self._made and address not in self._before:
                self._made.add(address)
                new[place] = tensor.data
        self.floats += [each for each in new.values() if each.is_floating_point()]
        self.operations.append((func, _pinned(args), {key: _pinned(kwargs[key]) for key in kwargs}, new))
        return result

    def capture_end(self):
        self._watcher.__exit__(None, None, None)
        self.card.is_capturing = False
        self.card.generator.set_state(self._random)
        with _unseen():
            for storage, before in self._before.values():
                storage.copy_(before)
            self._before = None
            self._spoil()

    def pool(self):
        return self._pool

    def _spoil(self):
        for each in self.floats:
            each.fill_(torch.nan)

    def replay(self):
        self.card.use()
        self.card.launches["graph"] += 1
        with _unseen(), self.card.drawing():
            for func, args, kwargs, new in self.operations:
                results = list(_tensors([func(*args, **kwargs)]))
                for place, tensor in new.items():
                    tensor.copy_(results[place])
            if self._pool.latest not in (None, self):  # graphs of one pool may use the same memory
                self._pool.latest._spoil()
        self._pool.latest = self


@contextlib.contextmanager
def _unseen():
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


class FakeGpu(TorchFunctionMode):
    def __init__(self, fault=None):
        super().__init__()
        self.generator = torch.Generator()  # the card has a random stream of its own
        self.fault = fault  # if set, the message with which every use of the card fails
        self._is_full = False
        self._waits = None
        self.stream, self.is_capturing, self.is_on_host = "default", False, False
        self.launches = Counter()

    def break_device(self):
        """Raises, and so does every later use of the card in this process, as after an illegal address."""
        self.fault = ILLEGAL_ADDRESS
        self.use()

    def run_out_of_memory(self):
        """Makes the next use of the card fail, once."""
        self._is_full = True

    def use(self, device=None):
        if self.fault:
            raise torch.AcceleratorError(self.fault)
        if self._is_full:
            self._is_full = False
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    @contextlib.contextmanager
    def counting_waits(self):
        """Yields a count, by source line, of the calls that would make the host wait for the card."""
        self._waits = Counter()
        try:
            yield self._waits
        finally:
            self._waits = None

    @contextlib.contextmanager
    def counting_launches(self):
        """Yields a count, by name, of the operations and graphs that Python launches, views aside."""

        def count(func, args, kwargs):
            self.launches[func.__name__] += 1
            return func(*args, **kwargs)

        self.launches = Counter()
        with _Watcher(self, count):
            yield self.launches

    def _wait(self):
        if self.is_capturing:
            self.fault = NOT_WHILE_CAPTURING
            self.use()
        if self._waits is not None:
            stack = traceback.extract_stack()
            own = [each for each in stack if "/torch/" not in each.filename and each.filename != __file__]
            self._waits[f"{own[-1].filename}:{own[-1].lineno}"] += 1

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__" and (asked := func.__self__.__name__) in _DEVICE_ANSWERS:
            return _DEVICE_ANSWERS[asked] if on_card(args[0]) else func(*args)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], args[1:], kwargs)
        if name in ("_parse_to", "device"):
            return func(*args, **kwargs)
        tensors = list(_tensors([*args, *kwargs.values()]))
        here = any(map(on_card, tensors))
        if kwargs.get("device") is not None:
            if here := _is_cuda(kwargs["device"]):
                kwargs["device"] = CPU
        elif here:
            self._check(name, args, tensors)
        if not here or name in ("copy_", "__set__"):
            self.is_on_host = not here and name != "backward"
            try:
                result = func(*args, **kwargs)
            finally:
                self.is_on_host = False
            return result.clone() if name == "as_tensor" and on_card(result) else result
        if name != "__get__":
            self.use()
        if name in ("tensor", "as_tensor") and not any(map(on_card, tensors)):
            self._wait()
            return _mark(func(*args, **kwargs).clone())
        return _mark(self._draw(func, args, kwargs) if name in _RANDOM else func(*args, **kwargs))

    def _draw(self, func, args, kwargs):
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        with self.drawing():
            return func(*args, **kwargs)

    @contextlib.contextmanager
    def drawing(self):
        """Lends the card's random stream to the CPU's kernels."""
        host = torch.default_generator.get_state()
        torch.default_generator.set_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(host)

    def _move(self, name, tensor, args, kwargs):
        copy = kwargs.pop("copy", False)
        if name != "to":
            device, dtype, layout = (CUDA if name == "cuda" else CPU), None, None
        elif args and isinstance(args[0], Tensor):
            device, dtype, layout = (CUDA if on_card(args[0]) else CPU), args[0].dtype, None
        else:
            device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        there = on_card(tensor) if device is None else _is_cuda(device)
        if crosses := there != on_card(tensor):
            self.use()
            if self.is_capturing or not (there and kwargs.get("non_blocking")):
                self._wait()
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout)
        return _mark(result) if there else result

    def _check(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in _READS_BACK or name in _SHAPED_BY_VALUES:
            self._wait()
        if name in ("__getitem__", "__setitem__"):
            indices = list(_tensors([args[1]]))
            if not on_card(args[0]) and any(on_card(index) and index.dim() for index in indices):
                raise RuntimeError("indices should be on cpu or on the same device as the indexed tensor")
            if any(index.dtype == torch.bool or not on_card(index) or not index.dim() for index in indices):
                self._wait()
            if name == "__getitem__" or not indices:
                return
            tensors = [args[0], *_tensors([args[2]])]
        if name in _MATMUL and not (tensors[0].is_floating_point() or tensors[0].is_complex()):
            raise RuntimeError(f'"addmm_cuda" not implemented for {tensors[0].dtype}')
        if name.startswith("_fused_"):  # as check_fast_path_restrictions in torch's ForeachUtils.h
            groups = zip(*(each for each in args[:4] if isinstance(each, list) and each), strict=True)
            if any(len(set(map(_layout, group))) > 1 for group in groups):
                raise RuntimeError("params, grads and state must have same dtype, device, and layout")
        strays = [tensor for tensor in tensors if not on_card(tensor) and tensor.dim()]
        is_in_place = name.endswith("_") and not name.endswith("__")
        if is_in_place and isinstance(args[0], Tensor) and not on_card(args[0]):
            strays.append(args[0])
        if strays and name not in _MAY_MIX_DEVICES:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu"
            )


def _saved_location(storage):
    return "cuda:0" if getattr(storage, "on_card", False) else None


def _restored(storage, location):
    if not location.startswith("cuda"):
        return None
    storage.on_card = True
    return storage


@contextlib.contextmanager
def fake_gpu(capability=(8, 6), memory=24 * 2**30, fault=None):
    """Gives this thread the card. `autocast("cuda")` becomes the CPU's, so bfloat16 really rounds."""
    card, autocast, is_autocast = FakeGpu(fault), torch.autocast, torch.is_autocast_enabled
    properties = SimpleNamespace(name=NAME, major=capability[0], minor=capability[1], total_memory=memory)
    savers = [(0, _saved_location, _restored), *torch.serialization._package_registry]
    with (
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
            set_device=lambda device: None,
            _lazy_init=lambda: None,
            synchronize=card.use,
            empty_cache=card.use,
            mem_get_info=lambda device=None: (memory, memory),
            is_current_stream_capturing=lambda: card.is_capturing,
            CUDAGraph=lambda: _Graph(card),
            Stream=lambda device=None: "side",
            current_stream=lambda device=None: card.stream,
            set_stream=lambda stream: setattr(card, "stream", stream),
            get_device_name=lambda device=None: NAME,
            get_device_capability=lambda device=None: capability,
            get_device_properties=lambda device=None: properties,
            manual_seed=card.generator.manual_seed,
            get_rng_state=lambda device=None: card.generator.get_state(),
            set_rng_state=lambda state, device=None: card.generator.set_state(state),
        ),
        mock.patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None),
        mock.patch.object(torch, "autocast", lambda kind, *args, **kwargs: autocast("cpu", *args, **kwargs)),
        mock.patch.object(torch, "is_autocast_enabled", lambda kind=None: is_autocast("cpu")),
        mock.patch.object(torch.serialization, "_package_registry", savers),
        card,
    ):
        _cards.append(card)
        try:
            yield card
        finally:
            _cards.remove(card)
            if replay := sys.modules.get("trainables.runtime.replay"):  # a real card may come next
                replay._own_stream.cache_clear()


def current():
    """The card of this process, for a plug-in that injects a fault."""
    return _cards[-1]


def install(**options):
    """Gives the card to this thread and to all later ones, for the life of the process."""
    card, start = _for_life.enter_context(fake_gpu(**options)), threading.Thread.start

    def start_with_card(thread):
        run = thread.run

        def run_with_card():
            with card:
                run()

        thread.run = run_with_card
        start(thread)

    threading.Thread.start = start_with_card


def environment(folder, **options):
    """Returns variables under which every new process that imports `trainables` has the card."""
    site = Path(folder) / "fake-gpu-site"
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE.format(options=options))
    (site / "fake_gpu.py").write_bytes(Path(__file__).read_bytes())
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))}
