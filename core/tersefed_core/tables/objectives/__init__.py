"""What a site computes in each round: its objective's operator, and a sketch of the Hessian."""
