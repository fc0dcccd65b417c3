"""The reference itself, as a runtime."""
