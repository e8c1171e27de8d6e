"""The three kinds of audit: of parity between words, of what is written about groups, and of pairs."""
