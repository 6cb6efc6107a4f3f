from plugins.web.plugin import Web

__all__ = ["Web"]
