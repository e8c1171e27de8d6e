"""The kind `entities`: personal data and secrets."""
