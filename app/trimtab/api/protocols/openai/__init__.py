"""OpenAI's protocol under `/v1`, on the same path to the engine as `/generate`."""
