"""Trimtab's own routes. A route parses its request, calls the service, and shapes the answer."""
