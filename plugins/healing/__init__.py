from plugins.healing.plugin import ResponseHealing

__all__ = ["ResponseHealing"]
