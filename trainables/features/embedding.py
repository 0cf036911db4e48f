"""Passes images through a frozen encoder. A vector does not depend on which images share its batch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..augment.views import ViewConfig, random_view
from ..data.split import as_floats, evaluation_batch
from ..networks.config import NetworkConfig, encoder_size
from ..networks.network import Encoder
from ..networks.stored_names import load_stored
from ..networks.weights import starting_weights
from ..runtime.kernels import FAST_NETWORKS
from ..runtime.seeding import derive_seed, seeded
from .addresses import AddressTable

VERSION = 1  # part of the key: raise it when a change alters the vectors

_CPU = torch.device("cpu")
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_GREY = (0.449,), (0.226,)  # the means of those


def frozen_encoder(
    network: NetworkConfig, shape: Sequence[int], state: dict[str, Tensor] | None = None
) -> Encoder:
    """Returns the encoder with this state, or else with its starting weights, or else with random ones.

    Nothing comes from the data or the run's seed, so stored vectors stay valid when either changes. Weights
    that bring no normalisation therefore get ImageNet's.
    """
    channels, height, width = shape
    with seeded(_CPU, "frozen encoder"):
        encoder = Encoder(network, height, *(_GREY if channels == 1 else _IMAGENET))
    if state is None:
        state = encoder.state_dict() | starting_weights(network, (channels, height, width))
    load_stored(encoder, state)
    encoder.autocast = False  # vectors from different machines must fit together, and fit the exported model
    return encoder.eval().requires_grad_(False)


def embedding_batch(network: NetworkConfig, shape: Sequence[int], device: torch.device) -> int:
    """Returns how many images are embedded at once."""
    side = encoder_size(network) if network.hub_name else network.size or shape[1]
    return evaluation_batch(side, side, device)


def embedded(
    encoder: Encoder,
    table: AddressTable,
    wanted: np.ndarray,
    augment: ViewConfig,
    batch_size: int,
    device: torch.device,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields batches of addresses and their vectors, for each of `wanted` that the table has."""
    places = np.flatnonzero(np.isin(table.addresses, wanted))
    # The first place of each address, in the order of the pixels, which may have to come from a disk.
    places = np.sort(places[np.unique(table.addresses.ravel()[places], return_index=True)[1]])
    pixels = np.asarray(table.examples.inputs)
    for first in range(0, len(places), batch_size):
        rows, slots = np.divmod(places[first : first + batch_size], table.addresses.shape[1])
        addresses, batch = table.addresses[rows, slots], torch.from_numpy(pixels[rows])
        with torch.inference_mode():
            if slots.any():
                images = _with_views(as_floats(batch), addresses, slots, augment).to(device)
            else:
                images = as_floats(batch.to(device))
            with FAST_NETWORKS:
                vectors = encoder(images).cpu().numpy()
        yield addresses, vectors


def _with_views(images: Tensor, addresses: np.ndarray, slots: np.ndarray, augment: ViewConfig) -> Tensor:
    """Replaces each image outside slot 0 by a view, drawn on the CPU from a seed that its address gives."""
    with torch.random.fork_rng(devices=[]):
        for position in np.flatnonzero(slots).tolist():
            torch.default_generator.manual_seed(derive_seed("view", int(addresses[position])))
            images[position] = random_view(images[position : position + 1], augment)[0]
    return images
