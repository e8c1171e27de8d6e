"""Learning a concept from its sentences, stage by stage; model-written negatives; the starter concepts."""
