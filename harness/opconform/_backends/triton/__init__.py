"""Looking inside the Triton kernels that a torch function launches. See docs/triton.md."""
