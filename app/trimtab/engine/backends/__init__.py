"""What makes a step fast: a module for each library or device."""
