"""What the ONNX and C exporters share: the functions to export, in a form that needs no Python."""
