"""Other people's protocols, each answered by the same service as Trimtab's own routes."""
