"""Labelled sentences, and the model-written ones that ship with the product."""
