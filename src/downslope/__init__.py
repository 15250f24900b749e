"""Gradient descent for tables."""

__version__ = "0.1.0"
