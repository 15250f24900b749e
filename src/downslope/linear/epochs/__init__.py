"""Descent by epochs: the classic optimizers, and the online rule behind `partial_fit`."""
