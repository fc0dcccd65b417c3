"""What check and check_model return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opconform._cases.signatures.signature import Signature
from opconform._spec import Failure, Outcome, Result, decide


@dataclass(frozen=True, repr=False)
class Report:
    """The results of one call of `check` or `check_model`. It is true if `ok` is."""

    results: Sequence[Result]
    notes: Sequence[str] = ()
    named_backends: Sequence[str] = ()  # These two are what the user asked for by name.
    named_checks: Sequence[str] = ()
    signature: Signature | None = None  # That the cases of the first example were drawn from.

    @property
    def ok(self) -> bool:
        """The whole plan was compared, less what the user left out, and all of it held."""
        return self._outcome().ok

    def _outcome(self) -> Outcome:
        return decide(
            [result.record() for result in self.results],
            named=self.named_backends,
            named_checks=self.named_checks,
            must_compare=True,
        )

    @property
    def cases(self) -> int:
        """How many cases were compared."""
        return sum(result.cases for result in self.results)

    @property
    def failures(self) -> list[Failure]:
        """The failed case of each result that has one; with `keep_going`, one of each kind."""
        return [failure for result in self.results for failure in result.failures]

    def _shortfalls(self) -> list[str]:
        return [
            f"{x.check} in {x.dtype}: {'; '.join(found)}"
            for x in self.results
            if (found := list(x.coverage.shortfalls()))
        ]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [line for result in self.results for line in _lines(result)]
        # One worker runs all checks, so the last result has what none of them has reached.
        unreached = next((x.coverage.unreached for x in reversed(self.results) if x.cases), [])
        lines += ["no case reached these lines of the kernel:"] * bool(unreached)
        lines += [f"  {line}" for line in unreached]
        return "\n".join([*lines, *self._outcome().problems, *self.notes])


def _lines(result: Result) -> Iterator[str]:
    coverage = result.coverage
    line = f"{result.op} {result.check} {result.backend} {result.dtype}: {result.status}"
    line += f", {result.cases} cases"
    if result.status != "failed":
        line += f" of {coverage.planned}" * (coverage.planned != result.cases)
        line += f" ({', '.join(coverage.judged)})" * bool(coverage.judged)
        line += f", meeting arithmetic={coverage.arithmetic!r}" * bool(coverage.arithmetic)
    yield line + f": {result.message}" * bool(result.message)
    if result.status != "failed":
        yield from (f"  {shortfall}" for shortfall in coverage.shortfalls())
