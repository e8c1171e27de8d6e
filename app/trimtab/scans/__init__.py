"""A scan scores every row of a file, and with labels tests the detectors."""
