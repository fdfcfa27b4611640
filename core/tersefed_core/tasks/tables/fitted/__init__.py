"""A model once it is fitted: its file, its predictions and its coefficients."""
