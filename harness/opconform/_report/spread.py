"""Whether a result that failed in two runs, with the same symptoms, fails more in the second."""

import math
import statistics

from opconform._spec import Record

# A race or unwritten memory gives other wrong values each time, so small changes do not count.
MORE_ELEMENTS, LARGER_ERRORS = 1.5, 16
LEAST_CHANCE = 0.001  # That two samples of one fault differ as much in their failed cases.


def how_it_spread(old: Record, new: Record) -> str | None:
    before, now = old["cases_run"], new["cases_run"]
    if not (shared := before.keys() & now.keys()):
        return _by_counts(old, new)
    if count := sum(bool(now[case] and not before[case]) for case in shared):
        return f"{count} of its cases passed before, and fail now"
    pairs = [(before[case], now[case]) for case in shared if now[case]]
    wrong = [sum(pair[run][0] for pair in pairs) / max(len(pairs), 1) for run in (0, 1)]
    if wrong[1] > MORE_ELEMENTS * wrong[0]:
        return (
            f"{wrong[1]:.0%} of the elements of its failed cases are wrong, and {wrong[0]:.0%} were"
        )
    growth = [later[1] / earlier[1] for earlier, later in pairs if earlier[1] and later[1]]
    if growth and (factor := statistics.median(growth)) > LARGER_ERRORS:
        return f"its errors are {factor:.3g} times as large as before"
    return None


def _by_counts(old: Record, new: Record) -> str | None:
    """For runs with no case in common, by Fisher's exact test."""
    failed, later = (x["counts"].get("failed", 0) for x in (old, new))
    all_failed, every = failed + later, old["cases"] + new["cases"]
    ways = sum(
        math.comb(all_failed, n) * math.comb(every - all_failed, old["cases"] - n)
        for n in range(failed + 1)
    )
    if ways / math.comb(every, old["cases"]) < LEAST_CHANCE:
        return f"{later} of {new['cases']} cases fail, and {failed} of {old['cases']} did"
    return None
