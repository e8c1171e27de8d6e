"""Measurements behind docs/performance.md. Run each from the root: `python -m benchmarks.NAME`."""
