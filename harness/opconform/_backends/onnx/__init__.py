"""What all runtimes that read ONNX share."""

from .adapter import OnnxAdapter, Session, TakesLibraries
from .graph import Graph, build_model, feeds_of
