"""The engine's inner loops, in Numba's vector instructions."""
