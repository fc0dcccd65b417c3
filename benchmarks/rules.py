"""Four ways of judging a kernel, on the same right and wrong ones in float32 and bfloat16."""

import argparse
import functools
import os
import tempfile
from collections import Counter

import torch

import opconform
from subjects.unseen import KERNELS


def passes(assertion, *arguments):
    try:
        assertion(*arguments)
    except AssertionError:
        return False
    return True


def twice_eagers_error(reference, kernel, example, seed):
    exact = reference(*(x.double() for x in example))
    errors = [(f(*example).double() - exact).abs().max() for f in (kernel, reference)]
    return bool(errors[0] <= 2 * errors[1])


RULES = {
    "torch.testing.assert_close": lambda reference, kernel, example, seed: passes(
        torch.testing.assert_close, kernel(*example), reference(*example)
    ),
    "twice eager's error": twice_eagers_error,
    "opconform.assert_close": lambda reference, kernel, example, seed: passes(
        opconform.assert_close, kernel(*example), reference, *example
    ),
    "opconform.check": lambda reference, kernel, example, seed: opconform.check(
        reference, kernel, examples=[tuple(example)], gradients=False, shrink=False, seed=seed
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KERNELS), help="default: all")
    parser.add_argument("--seed", type=int, default=1)
    options, counts = parser.parse_args(), Counter()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # For the saved failures.
        for name in options.names:
            torch.manual_seed(options.seed)
            reference, fused, example = KERNELS[name]()
            for dtype, wrong in ((x, y) for x in (torch.float32, torch.bfloat16) for y in (0, 1)):
                arguments = (
                    reference,
                    functools.partial(fused, wrong),
                    [x.to(dtype) for x in example],
                )
                for rule, judge in RULES.items():
                    found = judge(*arguments, options.seed)
                    counts[rule, wrong] += bool(found) != wrong
                    if bool(found) == wrong:
                        verb = "passes the wrong" if wrong else "rejects the right"
                        why = "" if wrong or found is False else f"\n{found}"
                        print(f"{rule} {verb} {name} in {dtype}{why}", flush=True)
    print(f"of {2 * len(options.names)} each:{'right, passed':>28}{'wrong, rejected':>18}")
    for rule in RULES:
        print(f"{rule:30}{counts[rule, 0]:9}{counts[rule, 1]:18}")


if __name__ == "__main__":
    main()
