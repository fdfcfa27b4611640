"""From an expression to numbers: each row's value, and the bases of polynomials and splines."""
