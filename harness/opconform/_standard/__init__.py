"""ONNX's standard operators, made from the schemas and node tests of the installed package."""
