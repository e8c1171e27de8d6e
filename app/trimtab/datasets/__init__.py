"""Users' sentences, made ready to rank, and the starter concepts."""
