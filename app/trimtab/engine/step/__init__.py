"""One forward pass of the served model, with its attention, its edits and its weights."""
