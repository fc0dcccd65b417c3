"""The parts of the pytest plugin that only a project that uses opconform loads."""
