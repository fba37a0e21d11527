"""The kinds of `[problem]` with long-term constraints."""
