"""The stand-ins for torch's kernels give torch's results."""

import pytest
import torch
import torch.nn.functional as F

from trainables.runtime.kernels import FAST_NETWORKS


@pytest.mark.parametrize("rows", [(), (0,), (7,), (3, 7)])
@pytest.mark.parametrize("bias", [None, (), (5,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_linear_layer_gives_the_product(rows, bias, dtype):
    inputs, weight = torch.randn(*rows, 40, dtype=dtype)[..., ::2], torch.randn(20, 5, dtype=dtype).T
    bias = None if bias is None else torch.randn(bias, dtype=dtype)
    with torch.no_grad(), FAST_NETWORKS:
        found = F.linear(inputs, weight, bias=bias)
    expected = (inputs[..., None, :] * weight).sum(-1) + (0 if bias is None else bias)
    torch.testing.assert_close(found, expected)


def test_a_linear_layer_keeps_its_gradient():
    layer = torch.nn.Linear(4, 3)
    with FAST_NETWORKS:
        layer(torch.ones(2, 4)).sum().backward()
    assert torch.equal(layer.weight.grad, torch.full((3, 4), 2.0))
