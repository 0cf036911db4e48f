"""Faster kernels on a CPU than those that torch picks. Their results differ from torch's only by rounding."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

_ONEDNN = getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)


def product(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `F.linear`, on a CPU and without gradients. On AMD's cores oneDNN takes half the time of MKL."""
    if _ONEDNN and input.dtype == torch.float32:
        return _ONEDNN(input, weight, bias, "none", [], "")
    return F.linear(input, weight, bias)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    has_usual_bias = bias is None or (_is_plain(bias) and bias.shape == weight.shape[:1])
    is_usual = _is_plain(input) and _is_plain(weight) and input.dim() >= weight.dim() == 2 and has_usual_bias
    return (product if is_usual and not torch.is_grad_enabled() else F.linear)(input, weight, bias)


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, Parameter) and tensor.layout == torch.strided
    return is_dense and tensor.is_cpu and tensor.dtype == torch.float32 and tensor.numel() > 0


def softmax(input: Tensor, dim: int, dtype: torch.dtype | None = None, *, log: bool = False) -> Tensor:
    """Works on the transposed logits. Few classes fill no vector register, so this is 20 times as fast."""
    function = torch.log_softmax if log else torch.softmax
    if input.is_cpu and input.dim() == 2 and dim == 1:
        return function(input.T, 0, dtype).T
    return function(input, dim, dtype)


def _softmax_in_a_stack(input: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Avoids torch's `softmax`, whose rounding on several threads depends on the width of the stack."""
    return softmax(input, dim, dtype, log=True).exp()


def _cross_entropy(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    """Picks the labels' entries itself, since `vmap` has no kernel for `nll_loss`."""
    is_usual = options["weight"] is None and options["reduction"] == "mean" and options["ignore_index"] < 0
    if is_usual and not options["label_smoothing"] and (input.dim(), target.dim()) == (2, 1):
        return -torch.log_softmax(input.T, 0).gather(0, target[None]).mean()
    return F.cross_entropy(input, target, **options)


class StandIns(TorchFunctionMode):
    """Inside its block these functions take the place of torch's, so no network or loss has to change."""

    def __init__(self, functions: Mapping[object, Callable[..., Tensor]]) -> None:
        self._functions = functions

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return self._functions.get(function, function)(*args, **kwargs or {})


FAST_NETWORKS = StandIns({F.linear: _linear, torch.ops.aten.linear.default: _linear})
"""For any network, also an exported one."""
FAST_LOSSES = StandIns(
    {
        F.cross_entropy: _cross_entropy,
        Tensor.softmax: _softmax_in_a_stack,
        Tensor.log_softmax: partial(softmax, log=True),
    }
)
"""For a stack's losses. A negative label raises an error here, and the run then trains alone."""
