"""What an operator is: its signature in ONNX or onnxruntime, and the view that a rule gets of it."""
