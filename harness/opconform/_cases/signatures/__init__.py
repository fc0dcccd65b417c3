"""Signatures: the shapes, values and attributes of a function's calls, and drawing such calls."""
