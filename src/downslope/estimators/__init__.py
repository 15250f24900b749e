"""scikit-learn estimators. No other layer imports scikit-learn, which is slow to load."""
