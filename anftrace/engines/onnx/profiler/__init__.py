"""Running a model in onnxruntime, and laying the times of its kernels over the graph."""
