"""A policy's guards applied to a request: judging its prompt, and rewinding its answer."""
