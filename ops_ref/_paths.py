"""Where the catalogue's data lies, in a checkout and in an installed copy."""

from importlib.metadata import distribution
from pathlib import Path

_PACKAGE = Path(__file__).parent

# CMake installs here in an editable install too.
LIBRARY = Path(str(distribution("opconform").locate_file("ops_ref/lib/libopconform_ops.so")))
GOLDEN = _PACKAGE / "golden" if (_PACKAGE / "golden").is_dir() else _PACKAGE.parent / "golden"
