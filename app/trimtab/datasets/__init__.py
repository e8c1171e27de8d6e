"""From the sentences and files that users send to the clean, sampled sentences that are learned from."""
