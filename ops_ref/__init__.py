"""The catalogue: a module for each operator or close family, and `runtimes` for their tables."""
