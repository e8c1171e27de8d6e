"""The probabilities of groups of words."""
