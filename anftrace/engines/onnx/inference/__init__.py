"""Inferring one node, by our rule, ONNX's or a probe of onnxruntime, and where its results come from."""
