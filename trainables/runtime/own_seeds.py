"""Moved to `seeding`."""

from .seeding import PartSeed, as_number

OwnSeed = PartSeed
__all__ = ["OwnSeed", "as_number"]
