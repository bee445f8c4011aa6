"""Passes take a `Program` and return a new one."""

from mirrorgrad.ir.verifier import verify
from mirrorgrad.passes.append_loss import append_loss
from mirrorgrad.passes.cse import cse
from mirrorgrad.passes.dead_code import dead_code
from mirrorgrad.passes.gradient import gradient
from mirrorgrad.passes.inline import inline
from mirrorgrad.passes.partial_eval import partial_eval
from mirrorgrad.passes.setup_trainer import SetupTrainer
from mirrorgrad.passes.simplify import simplify

__all__ = [
    "SetupTrainer",
    "append_loss",
    "cse",
    "dead_code",
    "gradient",
    "inline",
    "partial_eval",
    "simplify",
    "verify",
]
