"""Writes the dtype table into the C ABI's header."""

import re
from pathlib import Path

from opconform._spec.dtypes import TABLE

HEADER = Path(__file__).parent.parent / "native/include/opconform/abi.h"


def with_table(header: str) -> str:
    rows = [f'  X({row.name.upper()}, "{row.name}", {row.onnx}, {row.size})' for row in TABLE]
    macro = " \\\n".join(["#define OPCONFORM_DTYPES(X)", *rows])
    return re.sub(r"#define OPCONFORM_DTYPES\(X\)(.*\\\n)*.*", lambda match: macro, header)


if __name__ == "__main__":
    HEADER.write_text(with_table(HEADER.read_text()))
