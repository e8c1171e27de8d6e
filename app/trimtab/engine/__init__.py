"""The thread that owns a model's weights, and reads and writes texts with them.

Code above the engine uses four of its modules: `reader` and `writer` are its two interfaces, and `edits` and
`sampling` describe what is passed to them. Only `service.loading` builds an engine.
"""
