"""What a site keeps for its owner, in the worker's state folder. See docs/owner/control.md.

    file             written by                          through
    log.jsonl        the daemon, its jobs, `site ...`    chain.py; scribe.py for what leaves
    decisions.json   `site approve` and the like         decisions.py
    pending.json     the daemon                          requests.py

The daemon's desk (desk.py) reads each OPEN before any job's process does.
"""
