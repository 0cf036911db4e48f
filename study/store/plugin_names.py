from .records import plugins_named

__all__ = ["plugins_named"]
