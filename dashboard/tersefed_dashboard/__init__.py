"""A read-only web view of a coordinator.

A request passes the guard to a route, which reads the mirror. That makes each document once a tick
from its copies of the runs, which ask the coordinator only for what they lack and thin the rounds
to a bounded size. stream.py pushes the documents to the page in static/.
"""
