"""Load a model and its tokenizer, and name its units."""
