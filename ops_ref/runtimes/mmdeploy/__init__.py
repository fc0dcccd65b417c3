"""The custom nodes of mmdeploy and mmcv, and mmdeploy's published ONNX Runtime library."""
