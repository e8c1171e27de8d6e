"""The fast paths for an NVIDIA GPU: each step of generation is replayed from a CUDA graph."""
