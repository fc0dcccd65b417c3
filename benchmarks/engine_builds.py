"""Counts the engines that the nightly profile asks TensorRT for. It needs no GPU.

Standard nodes go through the real parser, except on invalid input, which can crash it and is
counted as built. Building and executing are left out.
"""

import argparse
import contextlib
import sys
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import numpy as np

from opconform import NativeLibrary, NotRun
from opconform._backends.tensorrt import adapter, session
from opconform._run.checks import CHECKS
from opconform._run.execute import serve
from opconform._run.registry import load_registry
from opconform._run.session import Session
from opconform._run.settings import PROFILES, Settings
from opconform._run.support import supported

SECONDS_PER_BUILD, MOST_HOURS = 2, 4
BACKENDS = ("tensorrt", "tensorrt_builtin")


@contextlib.contextmanager
def pretended_gpu(builds, parses):
    """Each build adds an entry to the list."""
    parse, cpu_file = session.parse, NativeLibrary.file

    def parse_unless_plugin(model, profile):  # TensorRT-RTX aborts on one.
        has_plugin = any(node.domain == session.DOMAIN for node in model.graph.node)
        return parse(model, profile) if parses and not has_plugin else SimpleNamespace(inputs=[])

    with (
        mock.patch.object(adapter, "_has_gpu", lambda: True),
        mock.patch.object(adapter.TensorRTAdapter, "unavailable", lambda self, call: None),
        mock.patch.object(NativeLibrary, "file", lambda self, device="cpu": cpu_file(self)),
        mock.patch.multiple(
            session,
            parse=parse_unless_plugin,
            register_kernel=lambda kernel: None,
            build=lambda *_, **__: builds.append(1),
            Engine=lambda plan, outputs: lambda feeds: [np.zeros(0)] * len(outputs),
        ),
    ):
        yield


def count(run, subject, check):
    """The cases that get as far as an engine, and the builds."""
    builds, cases = [], 0
    with pretended_gpu(builds, parses=check.name != "invalid"):
        for case in subject.cases(check, run.corpus(subject)):
            if subject.why_declined(case):
                continue
            try:
                answer = serve(run.registry, subject.backend.name, subject.op.name, case)
            except Exception:
                if check.name != "invalid":
                    raise
            else:
                cases += not isinstance(answer, NotRun)
    return Counter(cases=cases, builds=len(builds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    options, registry = parser.parse_args(), load_registry()
    rows = {}
    with Session(registry, Settings(options.seed, PROFILES["nightly"])) as run:
        for op in map(registry.operator, options.operators or sorted(registry.operators)):
            subjects = [x for b in BACKENDS for x in supported(registry, op, registry.backend(b))]
            for subject in sorted(subjects, key=lambda subject: subject.dtype):
                for name in subject.checks():
                    if not subject.why_unsupported(CHECKS[name]):
                        row = rows.setdefault((subject.backend.name, name), Counter())
                        row += count(run, subject, CHECKS[name])
    total = sum(rows.values(), Counter())
    for (backend, name), row in [*sorted(rows.items()), (("all", ""), total)]:
        print(f"{backend:17} {name:10} {row['cases']:7} cases {row['builds']:6} builds")
    hours = total["builds"] * SECONDS_PER_BUILD / 3600
    print(f"{hours:.1f} hours at {SECONDS_PER_BUILD} seconds a build")
    return 0 if hours < MOST_HOURS else 1


if __name__ == "__main__":
    sys.exit(main())
