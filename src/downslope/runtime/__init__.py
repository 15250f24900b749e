"""Compiling and its cache, the thread pool, progress and errors."""
