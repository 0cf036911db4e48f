"""Accuracy against a split's own labels."""

import torch
from torch import Tensor

from .data.split import Split
from .methods.base import Method


def percent(hits: Tensor) -> float:
    return 100 * int(hits.sum()) / len(hits)


@torch.no_grad()
def predictions(method: Method, split: Split) -> dict[str, Tensor]:
    """Each head's predicted classes."""
    chunks = [
        {head: scores.argmax(1) for head, scores in method.predict(x).items()} for x in split.in_order()
    ]
    return {head: torch.cat([chunk[head] for chunk in chunks]) for head in chunks[0]}


def accuracies(method: Method, split: Split, name: str) -> dict[str, float]:
    """The first head's accuracy under `name`, and any other's under `name/head`."""
    if not len(split):
        return {}
    return {
        f"{name}/{head}" if position else name: percent(predicted == split.labels)
        for position, (head, predicted) in enumerate(predictions(method, split).items())
    }
