"""The threads that own a model, and who is in the next step: queues, slots and prefixes."""
