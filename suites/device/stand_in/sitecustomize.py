"""With this folder on PYTHONPATH, a machine has the stand-in device in every process."""

import stand_in  # noqa: F401
