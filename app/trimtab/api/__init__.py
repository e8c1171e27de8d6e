"""HTTP: one module for each resource, with its routes and schemas."""
