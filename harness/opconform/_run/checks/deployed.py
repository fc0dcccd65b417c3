"""The deployed check: ONNX models with weights stored in them, and with static shapes."""

import numpy as np

from opconform._cases.corpus import Corpus
from opconform._spec import Case
from opconform._spec.requests import Deployed

from .check import Check


def _as_deployed(corpus: Corpus, case: Case) -> Case:
    """The first input is the data. Mostly all others are stored, and else only some."""
    rng, later = np.random.default_rng([case.seed, 4]), list(case.inputs)[1:]
    stored = later if rng.random() < 0.5 else [name for name in later if rng.random() < 0.5]
    is_static = not stored or rng.random() < 0.5
    return Deployed("static" if is_static else "dynamic", stored).on(case)


DEPLOYED_CHECK = Check(
    "deployed", _as_deployed, lambda corpus: corpus.sample(3), gradients=False, optional=True
)
