"""What a model is, apart from its weights: its family, tokenizer, chat template, units and fingerprint."""
