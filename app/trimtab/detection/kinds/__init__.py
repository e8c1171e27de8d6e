"""The kinds of detector. `protocol` says what a kind must do, and `registry` lists them."""
