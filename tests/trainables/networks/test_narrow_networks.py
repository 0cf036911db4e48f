"""Torch's strided 1x1 convolution corrupts memory on the CPU when a channels-last input has few channels."""

import pytest
import torch

from trainables.networks.builders import Block


@pytest.mark.parametrize("channels", [2, 4, 7, 12])
def test_a_narrow_shortcut_has_the_right_gradient(channels):
    torch.manual_seed(0)
    conv = Block(channels, 2 * channels, stride=2).downsample[0].to(memory_format=torch.channels_last)
    for count in range(11, 21):
        images = torch.randn(count, channels, 32, 32).contiguous(memory_format=torch.channels_last)
        outputs = conv(images.requires_grad_())
        upstream = torch.randn_like(outputs)
        [gradient, _] = torch.autograd.grad(outputs, [conv.weight, images], upstream)
        expected = torch.einsum("nohw,nihw->oi", upstream, images.detach()[:, :, ::2, ::2])
        torch.testing.assert_close(gradient[:, :, 0, 0], expected, atol=1e-2, rtol=1e-3)
