"""The mathematics and the round logic, with no sockets, clocks or database.

A job (job.py) names a task (tasks/), a method (methods/) and codecs (codecs/). coordinator/ and
site/ are the two ends of a run. They never import each other, and meet in the messages (protocol/)
and in how replies become totals (aggregation/).
docs/contributor/architecture.md follows one round through.
"""
