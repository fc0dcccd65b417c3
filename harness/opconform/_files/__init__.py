"""The stored formats. Nothing that is read from a file is unpickled or evaluated."""

from .case_file import (
    SUFFIX,
    encode,
    golden_folder,
    read_case,
    read_golden,
    read_header,
    read_tensors,
)
from .disk import write_atomically
from .vectors import holds_vectors, read_vectors
