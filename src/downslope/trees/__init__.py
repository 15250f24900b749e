"""Gradient-boosted trees: features, bins, histograms, splits, growth and the fitted forest."""
