"""What all runtimes that read ONNX share."""

from .adapter import OnnxAdapter, Session
from .graph import Graph, build_model
