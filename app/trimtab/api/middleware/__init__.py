"""What wraps every request, from the outside in: `recording`, `access`, `disconnects` and `body`."""
