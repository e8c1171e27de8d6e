"""What a policy decided about a text, kept for moderators to review."""
