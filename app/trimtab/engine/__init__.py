"""The thread that owns the model. It knows edits, and nothing of concepts."""
