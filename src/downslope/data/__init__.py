"""Reading, column kinds, summaries, encoding, splits and sources."""
