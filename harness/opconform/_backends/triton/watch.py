"""What happens in the Triton launches of one case, and what of it is a fault."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opconform._spec import Array
from opconform._spec.errors import CannotRun, TooLarge, Violation
from opconform._spec.guesses import CONFIG_STRIDE, KernelCost

from .accesses import Access, Argument, Line, current_line, out_of_bounds
from .races import find_race

# These count the interpreter's operations, of some 140 microseconds each.
LAUNCH_OPERATIONS, ELEMENTS_PER_OPERATION, OPERATIONS_PER_STEP = 60, 8192, 6
MOST_OPERATIONS = 250_000  # Of one launch.
MOST_LOGGED = 2**23  # Addresses of one launch. Races are looked for among the first so many.
MOST_WAITS = 10_000
SMALLEST_BLOCK = 8


@dataclass
class Watch:
    """The hooks in Triton report to it. It raises for a fault, and keeps that as its `finding`."""

    seed: int
    finding: Exception | None = None
    _operations: float = 0
    _compiles: bool = False
    _blocks: dict[int, set[int]] = field(default_factory=dict)  # By the number of a config.
    _chosen: dict[str, None] = field(default_factory=dict)
    _config: str = ""
    _tuned: set[str] = field(default_factory=set)

    @property
    def has_trial_runs(self) -> bool:
        """Some cases meet a tuner with an empty cache, and the others one that has chosen."""
        return self.seed % CONFIG_STRIDE == 0

    @property
    def cost(self) -> KernelCost:
        common, count = self._blocks.get(-1, set()), max([0, *self._blocks]) + 1
        blocks = (tuple(sorted(self._blocks.get(number, common))) for number in range(count))
        return KernelCost(
            compilations=count * self._compiles,
            interpreted_steps=math.ceil(self._operations / OPERATIONS_PER_STEP),
            blocks=tuple(blocks) if self._blocks else (),
            configs=tuple(self._chosen),
        )

    def order(self, configs: Sequence[Mapping[str, Any]], tuned: Sequence[str]) -> list[int]:
        """The numbers of a tuner's configs, from the one that this case is to have."""
        self._tuned.update(tuned)
        for number, config in enumerate(configs):
            self._blocks.setdefault(number, set()).update(_blocks_in(config))
        return [(self.seed // CONFIG_STRIDE + n) % len(configs) for n in range(len(configs))]

    def choose(self, kernel: str, config: Mapping[str, Any] | None, is_trial: bool = False) -> None:
        """The launches that follow have this config, until it is None."""
        self._config = ", ".join(f"{name}={x}" for name, x in (config or {}).items())
        if config and not is_trial:
            after = ", after a trial run of the tuner" * self.has_trial_runs
            self._chosen[f"{kernel} with {self._config}{after}"] = None

    def compiled_launch(self, constants: Mapping[str, Any]) -> None:
        self._compiles = True
        self._note_blocks(constants)

    def launch(
        self, kernel: str, tensors: Sequence[Argument], constants: Mapping[str, Any]
    ) -> None:
        self._kernel, self._tensors = kernel, tensors
        self._log, self._logged = list[Access](), 0
        self._program: tuple[int, ...] = ()
        self._last: tuple[Line | None, bytes] | None = None
        self._checks_bounds = True
        self._operations += LAUNCH_OPERATIONS
        self._at_launch = self._operations
        self._note_blocks(constants)

    def program(self, index: tuple[int, ...], grid: Sequence[int]) -> None:
        self._count, self._wrap, self._waits = math.prod(grid), "", 0
        done = (index[0] * grid[1] + index[1]) * grid[2] + index[2]
        so_far = self._operations - self._at_launch
        # Only between programs, so that one which never ends is still a hang.
        if done in (8, 64, 512) and so_far / done * self._count > 2 * MOST_OPERATIONS:
            so_far = math.inf
        if so_far > MOST_OPERATIONS:
            self._find(TooLarge("it has too many programs for Triton's interpreter"))
        self._program = index

    def operation(self, elements: int) -> None:
        self._operations += 1 + elements / ELEMENTS_PER_OPERATION

    def wrapped(self, exact: int) -> None:
        """That is no fault in a hash, so it is one only once an access goes astray."""
        self._wrap = self._wrap or f"{exact} does not fit 32 bits, at {current_line()}"

    def pointer_from_integer(self) -> None:
        """As from a table of addresses, whose tensors the launch was not given."""
        self._checks_bounds = False

    def access(self, kind: str, addresses: Array, size: int) -> Access | None:
        """Before it happens. Then `record` takes it, with its values."""
        self.operation(4 * addresses.size)
        if not addresses.size:
            return None
        access = Access(kind, self._program, current_line(), addresses)
        if self._checks_bounds and (problem := out_of_bounds(access, size, self._tensors)):
            wrap = f"an offset wraps: {self._wrap}\n  so there is a " * bool(self._wrap)
            self._fail(wrap + problem)
        last, self._last = self._last, (access.line, addresses.tobytes())
        if kind in ("atomic", "volatile load"):
            self._waits = self._waits + 1 if last == self._last else 0
            if self._waits > MOST_WAITS:
                self.gap(
                    "runs one program at a time, so none can wait for a later one", access.line
                )
        return access

    def record(self, access: Access) -> None:
        if self._count > 1 and self._logged < MOST_LOGGED:
            self._log.append(access)
            self._logged += access.addresses.size

    def end_launch(self) -> None:
        if self._log and self._tensors and (problem := find_race(self._log, self._tensors)):
            self._fail(problem)

    def gap(self, what: str, line: Line | None = None) -> None:
        where = f", at {line}" if line else ""
        self._find(CannotRun(f"Triton's interpreter {what}{where}. Check this kernel on a GPU"))

    def _fail(self, problem: str) -> None:
        config = f" with {self._config}" * bool(self._config)
        self._find(Violation(f"in {self._kernel}{config}: {problem}"))

    def _find(self, finding: Exception) -> None:
        self.finding = self.finding or finding
        raise self.finding

    def _note_blocks(self, constants: Mapping[str, Any]) -> None:
        own = _blocks_in({name: x for name, x in constants.items() if name not in self._tuned})
        for blocks in (self._blocks.setdefault(-1, set()), *self._blocks.values()):
            blocks.update(own)


def _blocks_in(constants: Mapping[str, Any]) -> set[int]:
    numbers = (x for x in constants.values() if type(x) is int)
    return {x for x in numbers if SMALLEST_BLOCK <= x <= 2**16 and x.bit_count() == 1}
