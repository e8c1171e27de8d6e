"""The CPU's own kernels, in C, and what Python needs in order to build and call them."""
