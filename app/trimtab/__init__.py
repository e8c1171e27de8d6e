"""Trimtab steers a language model through its own neurons."""
