"""The HTTP layer: `routes`, their `schemas`, `middleware`, and other people's `protocols`."""
