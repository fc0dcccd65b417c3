"""Whole ONNX models: evaluating a graph, its bound, and finding the node that is wrong."""
