"""Files of candidate kernels, which only workers ever import."""
