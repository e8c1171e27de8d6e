"""Users' own files to positives and negatives. What is not clear is asked, and never guessed."""
