from plugins.guard.plugin import Guard

__all__ = ["Guard"]
