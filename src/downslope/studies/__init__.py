"""Several fits on one reading of the data: cross-validation, comparison and tuning."""
