"""A concept's detector: how it is fitted, how it scores a text, and the guard that is built on it."""
