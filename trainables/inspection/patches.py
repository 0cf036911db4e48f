"""Features of images that need no training: how strongly each region shows each of some typical patches.

This follows Coates, Lee and Ng (2011), with whitened patches drawn at random from the images as filters.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SIDE = 32  # larger images are shrunk to this
_FILTERS, _REGIONS = 64, 3  # regions along each side
_SAMPLE = 20_000  # patches
_CONTRAST_FLOOR = 0.01  # of the patches' mean variance; it keeps whitening from blowing up noise


class PatchFeatures(nn.Module):
    """Maps images (N, C, H, W) to vectors. `examples` are a few hundred of them."""

    filters: Tensor

    def __init__(self, examples: Tensor) -> None:
        super().__init__()
        examples = _shrunk(examples)
        size = max(1, min(5, min(examples.shape[2:]) // 2))
        self._stride = 2 if min(examples.shape[2:]) > 16 else 1
        patches = F.unfold(examples, size, stride=self._stride).transpose(1, 2).flatten(0, 1).double()
        patches = patches[torch.randperm(len(patches), generator=torch.Generator().manual_seed(0))[:_SAMPLE]]
        variances, axes = torch.linalg.eigh(patches.T.cov(correction=0).reshape(patches.shape[1], -1))
        whitening = axes * (variances + _CONTRAST_FLOOR * variances.mean() + 1e-9).rsqrt()
        whitened = (patches - patches.mean(0)) @ whitening
        # Blank patches are all alike, so filters come from the livelier half.
        lengths = whitened.norm(dim=1)
        filters = F.normalize(whitened[lengths >= lengths.median()][:_FILTERS]) @ whitening.T
        self.register_buffer("filters", filters.float().view(len(filters), -1, size, size))
        self.register_buffer("offsets", -(filters @ patches.mean(0)).float())

    def forward(self, images: Tensor) -> Tensor:
        responses = F.conv2d(_shrunk(images), self.filters, self.get_buffer("offsets"), self._stride)
        means = F.adaptive_avg_pool2d(responses, _REGIONS)
        positive = F.adaptive_avg_pool2d(responses.relu_(), _REGIONS)
        return torch.cat([positive, positive - means], 1).flatten(1).clamp_(min=0).sqrt_()


def _shrunk(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, _SIDE) if images.shape[2] > _SIDE else images
