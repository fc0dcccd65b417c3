"""The test module that --conform-onnx-standard adds."""

from opconform._api.suite import Suite

test_standard = Suite((), is_standard=True)
