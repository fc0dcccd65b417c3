"""The kernels and models that the measurements are made on."""
