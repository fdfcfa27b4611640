"""The processes that `run` and `demo` start, and that never outlive them."""
