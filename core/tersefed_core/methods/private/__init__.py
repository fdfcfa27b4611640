"""Methods under differential privacy. Each is a `PrivateMethod` (method.py)."""
