"""The operations that routes call, built from the packages below. `assembly` creates and starts them."""
