"""Work that runs in the background: the worker that runs jobs of any kind, and a module for each kind."""
