"""A site's side of a run. It has no socket or clock, and all of its training state is soft.

`Participant` (participant.py) follows the coordinator's messages, and has the task and the method
work out what to say. It cannot say it: only the `Gate` (gate.py) makes a message, after it has
held it to the owner's rules (rules.py), weighed and masked its fields (masker.py, contexts.py), and
had the release saved. task_errors.py turns an exception into words that quote no data.
"""
