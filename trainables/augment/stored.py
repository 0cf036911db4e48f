"""Moved to `views`."""

from .views import with_views

__all__ = ["with_views"]
