"""Plots, and the page that gathers them. No other layer imports Matplotlib."""

from downslope.report import plots as plots
