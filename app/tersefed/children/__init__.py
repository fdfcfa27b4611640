"""The processes that `run` and `demo` start, and that never outlive them.

Each gets its orders on stdin and ends when that closes (child.py). worker.py and dashboard.py are
the two programs. job.py is the one that a worker daemon starts for its jobs.
"""
