"""Another server's model, which Trimtab reaches through OpenAI's protocol and guards from outside."""
