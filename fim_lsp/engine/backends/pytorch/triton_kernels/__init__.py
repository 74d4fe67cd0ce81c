"""Triton kernels of the fused forward pass. Each module holds kernels and the functions that launch them."""
