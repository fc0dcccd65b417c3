"""The releases on which the known failures were seen."""

TORCH = {"torch": ["2.14.1"]}
TORCHVISION = {"torchvision": ["0.29.1"]}
ONNXRUNTIME = {"onnxruntime": ["1.32.0"]}
