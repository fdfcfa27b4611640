"""How the sites' replies become totals."""
