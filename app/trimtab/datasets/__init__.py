"""Turn the sentences and files that users send into the clean, sampled sentences that are learned from."""
