"""Running programs: the frame driver, the NumPy interpreter and the Numba compiler."""
