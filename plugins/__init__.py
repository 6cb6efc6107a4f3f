"""The public plugin API. Nothing imported here may import a Django model."""

from plugins.base import Flow, Plugin
from plugins.context import Caller, Context
from plugins.settings import Settings, setting
from plugins.streams import StreamFilter, Streaming

__all__ = [
    "Caller",
    "Context",
    "Flow",
    "Plugin",
    "Settings",
    "StreamFilter",
    "Streaming",
    "setting",
]
