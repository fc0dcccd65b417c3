"""The test module that `opconform run` gives to pytest."""

import opconform

test_conformance = opconform.suite()
