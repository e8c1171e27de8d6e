"""What the routes ask for, put together from the layers below. `assembly` builds and starts all of it."""
