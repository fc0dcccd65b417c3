"""The public functions. Each turns its arguments into a run of the engine."""
