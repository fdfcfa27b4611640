"""A model once it is fitted: its metrics, its file, its coefficients and its predictions."""
