"""Passes of the models that read a text in both directions: the reader, and T5."""
