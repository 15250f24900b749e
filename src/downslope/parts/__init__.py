"""Losses, penalties, update rules, schedules and the row format: scalar maths, no I/O."""
