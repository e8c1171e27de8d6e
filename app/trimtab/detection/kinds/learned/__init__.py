"""The kind `learned`: a linear detector on the reader's states, fitted to labelled sentences."""
