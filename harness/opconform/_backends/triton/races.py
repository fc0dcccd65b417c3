"""Finding two programs of one launch that use one address, with nothing to order them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from opconform._spec import Array

from .accesses import Access, Argument


def find_race(log: Sequence[Access], arguments: Sequence[Argument]) -> str | None:
    """`log` has all accesses in the order in which they ran, one program after another."""
    atomics = defaultdict[tuple[int, ...], list[int]](list)
    for number, access in enumerate(log):
        if access.kind in ("atomic", "volatile load"):
            atomics[access.program].append(number)

    def are_ordered(first: int, second: int) -> bool:
        """As under a lock: one has an atomic after its access, and the other one before."""
        released = [log[n].addresses for n in atomics[log[first].program] if n > first]
        acquired = [log[n].addresses for n in atomics[log[second].program] if n < second]
        if not (released and acquired):
            return False
        return bool(np.isin(np.concatenate(released), np.concatenate(acquired)).any())

    for first, second, address in _conflicts(log):
        if not are_ordered(first, second):
            place = min(arguments, key=lambda x: x.distance(address)).place(address)
            return f"race on {place}\n  between {log[first]}\n  and {log[second]}"
    return None


def _conflicts(log: Sequence[Access]) -> Iterator[tuple[int, int, int]]:
    """Pairs of accesses by their numbers, each with an address that they share."""
    writes = np.array([x.kind in ("store", "atomic") for x in log])
    is_plain = np.array([x.kind in ("load", "store") for x in log])
    if not writes.any():
        return
    written = np.concatenate([x.addresses for x, is_write in zip(log, writes) if is_write])
    ranks = {program: n for n, program in enumerate(dict.fromkeys(x.program for x in log))}
    addresses = np.concatenate([x.addresses for x in log])
    numbers = np.repeat(np.arange(len(log)), [x.addresses.size for x in log])
    bits = np.concatenate([x.addresses if x.values is None else x.values for x in log])
    kept = np.flatnonzero(np.isin(addresses, written))
    kept = kept[np.argsort(addresses[kept], kind="stable")]
    addresses, numbers, bits = addresses[kept], numbers[kept], bits[kept]
    programs = np.array([ranks[x.program] for x in log])[numbers]
    writes, is_plain = writes[numbers], is_plain[numbers]
    # For each entry, where those of its address start, and where those of its program do.
    start = _latest(np.diff(addresses, prepend=-1) != 0)
    own = _latest((start == np.arange(len(start))) | (np.diff(programs, prepend=-1) != 0))
    is_harmless = _agree(bits, writes, is_plain, start, own)
    for earlier in (_latest(is_plain)[own - 1], _latest(writes)[own - 1]):
        is_other = (own > start) & (earlier >= start) & ~is_harmless
        clash = is_other & (writes | writes[earlier]) & (is_plain | is_plain[earlier])
        pairs = numbers[earlier[clash]] * len(log) + numbers[clash]
        for pair, at in zip(*np.unique(pairs, return_index=True)):
            yield *divmod(int(pair), len(log)), int(addresses[clash][at])


def _latest(flags: Array) -> Array:
    """For each position, the last one up to it that is flagged, or -1."""
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags)), -1))


def _agree(bits: Array, writes: Array, is_plain: Array, start: Array, own: Array) -> Array:
    """Whether every order gives the same: all store one value, which any load sees regardless."""

    def anywhere(flags: Array) -> Array:
        return np.isin(start, start[flags])

    loads_anothers = ~writes & (_latest(writes) < own)
    differs = anywhere((bits != bits[start]) | ~is_plain)
    return np.asarray(~differs & ~(anywhere(loads_anothers) & writes[start]))
