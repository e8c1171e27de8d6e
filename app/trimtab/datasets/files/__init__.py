"""Read users' own files into positives and negatives. What is unclear becomes a question, never a guess."""
