"""One migration for each version of the schema, numbered in the order in which they run."""
