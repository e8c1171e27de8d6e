"""What a ranking job does, and the thread that runs jobs."""
