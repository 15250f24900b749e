"""What a column of text means: numbers, dates, times, booleans or labels, judged over all its cells."""
