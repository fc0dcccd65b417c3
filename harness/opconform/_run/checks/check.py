"""What a check is: a way to choose cases, each of which says how it is to be run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opconform._cases.corpus import Corpus
from opconform._spec import Case, Results


@dataclass
class Repro:
    """The files that a failure leaves, and the lines of its message that say how to use them."""

    path: Path  # Of the saved case. The other files share its stem.
    files: dict[str, bytes]
    lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Check:
    """One kind of test, such as gradients or layouts. It chooses the cases, and the engine runs
    them.
    """

    name: str
    # Turns a generated case into this check's own. Such cases can be shrunk.
    derive: Callable[[Corpus, Case], Case] = lambda corpus, case: case
    source: Callable[[Corpus], Iterable[Case]] = Corpus.generated
    # Changes its own cases further, for a kernel that is the user's function of torch tensors.
    for_functions: Callable[[Case], Case] = lambda case: case
    gradients: bool = True  # Whether its cases ask for gradients, where a backend has them.
    needs_gradients: bool = False  # Whether it is pointless without them.
    optional: bool = False  # Whether it applies only to adapters that list it.
    needs_the_kernel_itself: bool = False  # So that a function around a session cannot pass it.
    one_dtype: bool = False
    requires: tuple[str, ...] = ()  # Slow modules, imported once and not in each new worker.
    patience: float = 1  # Multiplies the time limit of a case.
    # A few more cases, too slow to waste: they are chosen among those that the backend claims.
    costly: Callable[[Corpus, Callable[[Case], bool]], Iterable[Case]] = lambda corpus, claims: ()
    has_hints: bool = True  # Whether its failed cases can be changed, to find out more.
    advice: str = ""  # For the message of each failure.
    only_by_name: bool = False  # Whether it runs only where it is asked for.
    # A further test of the results, given the backend's name. It gives what is wrong, or None.
    review: Callable[[str, Case, Results], str | None] = lambda backend, case, got: None
    # The same for the results of all calls of a case.
    across: Callable[[Case, Sequence[Results]], str | None] = lambda case, answers: None
    repro: Callable[[Case], Repro | None] = lambda case: None  # A failure's files, if unusual.
