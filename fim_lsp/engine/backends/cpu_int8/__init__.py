"""The int8 CPU backend. Numba compiles the whole forward pass for the host CPU, so a step is one native call."""
