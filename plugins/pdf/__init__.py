from plugins.pdf.plugin import Pdf

__all__ = ["Pdf"]
