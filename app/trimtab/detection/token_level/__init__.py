"""The detector that scores each token with the served model's own first blocks.

Steering learns from it which tokens show a concept, and calibrates levels with it. Versions from before
schema 0008 have no other detector, so they also detect and guard with it.
"""
