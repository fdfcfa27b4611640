"""The coordinator's side of a run. It has no socket, clock or disk: a driver brings those.

`Run` (run.py) is the one state machine. A driver tells it each event with the time, and carries
out the instructions (instructions.py) that follow. Only `Run` and its liaison with the sites
(liaison.py) change the phase (stage.py) and the sites' states (membership.py). It waits or goes on
as one pure rule says (deadlines.py).

The work of each phase is a script: a generator that yields a `Request` and gets the `Replies`
(exchange.py), and so reads from top to bottom as if no site could fail.

    setup.py    the members' summaries -> a `Plan` (plan.py)
    epoch.py    the method's rounds, each through trips.py and the broadcast log
    reports.py  the task's metrics on the way, and its last report
    queries.py  a task's dialogue, as part of the set-up or a report

When something does fail, `Run` drops the script and starts the next from the `RunState`
(checkpoint.py). traffic.py counts the cost, and record.py says how the run stands.
"""
