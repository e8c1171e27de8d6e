"""The fast paths for a CPU. Each replaces a plain part of the engine, and a test compares the two."""
