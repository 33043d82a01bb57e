"""Simulators that Numba compiles. These modules cannot load without it."""
