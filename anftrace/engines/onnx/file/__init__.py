"""The file format: loading a model, its stored tensors, and where its nodes were written."""
