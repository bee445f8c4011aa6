"""Reading an ONNX model as an `nn.Module`. The onnx package is loaded only when one is read.

file -> `files` -> proto -> `reading` -> Graph -> `evaluation`, with `ops/` -> arrays or a trace
"""

from mirrorgrad.interop.onnx_in.module import OnnxModule, from_onnx

__all__ = ["OnnxModule", "from_onnx"]
