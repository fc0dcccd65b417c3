"""The shapes on which kernels that reduce each row of a matrix go wrong."""

from collections.abc import Sequence

from opconform import Draw

# A grid's second axis ends at 65,535 blocks, and so does a 16-bit counter.
MANY_ROWS = 65_539


def draw_rows(draw: Draw, long_rows: Sequence[int]) -> tuple[int, int]:
    """The number of rows and their width. `long_rows` are widths past one block of any kernel."""
    rows, width = draw.shape(rows=6, width=12, empty=["rows"], longest=1031, ones=0.1)
    match draw.one_corner("row_of_one", "row_over_4096", chance=0.1):
        case "row_of_one":
            return rows, 1
        case "row_over_4096":
            return draw.integer(1, 2), draw.choice(*long_rows)
    match draw.one_corner("row_of_50000", "over_65536_rows", chance=0.02):
        case "row_of_50000":
            return 1, 50_257
        case "over_65536_rows":
            return MANY_ROWS, 2
    return rows, width
