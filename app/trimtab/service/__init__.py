"""What the routes ask for, put together from the layers below."""
