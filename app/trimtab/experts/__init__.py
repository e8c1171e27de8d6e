"""The method: responses, expertise, and do(c, k)."""
