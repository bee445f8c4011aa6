"""Reading TVM Relax modules from their text, without TVM."""

from mirrorgrad.interop.relax.module import from_relax

__all__ = ["from_relax"]
