"""What the engine can ask of a generator whose cases are guesses from the user's examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .arithmetic import Precision
from .case import Case

Arguments = Mapping[str, Any]  # Inputs and attributes by name, as `Operator.case` takes them.
UNREAD_NAN = "nan_where_unread"  # A corner.
# A case's seed divided by this is the number of its config, and so is saved and shrunk with it.
CONFIG_STRIDE = 4


class Direction(NamedTuple):
    """A way in which a case differs from the examples, and what `fixed` needs to rule it out."""

    words: str
    fixed: Mapping[str, int | None] = {}  # By argument: one axis, or None for all of it.


class KernelCost(NamedTuple):
    """What one call costs a kernel besides its arithmetic, counted and not timed."""

    compilations: int = 0  # That a new shape may take: one for each config that is tuned.
    compiles_for_layouts: bool = False
    interpreted_steps: int = 0
    blocks: Sequence[Sequence[int]] = ()  # The sizes of its blocks, for each config that is tuned.
    configs: Sequence[str] = ()  # Those that this call ran with, in words.
    runs_a_session: bool = False  # Of ONNX Runtime.


class Guesses(Protocol):
    """A generator whose cases are guessed from the user's examples.

    A kernel need not take a case that was only guessed. It may refuse it, and get another.
    """

    @property
    def large_examples(self) -> Mapping[str, Arguments]:
        """By name, those that are too large to be among the generated cases."""

    @property
    def cost(self) -> KernelCost | None:
        """The kernel's on an example, once it is counted."""

    def count_cost(self, cost_of: Callable[[Arguments], KernelCost | None]) -> None:
        """Makes the kernel's own work count in the size and the number of cases."""

    def affordable(self, count: int) -> int:
        """How many of this many cases the budget of work has room for."""

    def is_example(self, case: Case) -> bool:
        """Whether its inputs and attributes are the user's own."""

    def rank_change(self, case: Case) -> int:
        """How many more axes its inputs have than those of the nearest example."""

    def other_attrs(self, case: Case) -> Arguments | None:
        """Its attributes with one changed, if the reference takes that with the same inputs."""

    def far_inputs(self, case: Case, factor: float) -> dict[str, tuple[float, float]]:
        """Those whose data is so many times larger or smaller than the example's, and its range."""

    def precision_on(self, case: Case, precision: Precision) -> Precision:
        """With the room that another order of the algebra needs, for gates and extreme data."""

    def with_usual_data(self, case: Case, names: Sequence[str]) -> Arguments | None:
        """These inputs in the same shapes, with data like the example's."""

    def learn_limits(self, dtype: str, backend: str, takes: Callable[[Arguments], bool]) -> None:
        """Tries the kernel on the examples with one thing changed at a time, unless it has been."""

    def direction(self, case: Case) -> Direction | None:
        """The first way in which a case lies outside those limits."""

    def stand_ins(self, case: Case) -> Iterator[Sequence[Any]]:
        """The choices of other cases like this one, inside those limits."""
