"""Learn kernels from labelled rows: axes, then trees, then soft boxes or a scale for each axis."""
