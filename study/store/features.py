"""Moved."""

from ..jobs.features import FrozenEncoder, StoredFeatures, pretrained_weights  # noqa: F401
