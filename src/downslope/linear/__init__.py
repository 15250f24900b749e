"""Linear models: kernels, solvers and the fitted model."""
