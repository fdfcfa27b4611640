"""The two kinds of caller. Both only dial out, over a TLS channel (connection.py).

A join token becomes an identity once (enrolment.py). The worker daemon (worker.py) then keeps one
stream open, and hands each message to the core's `Participant`. An operator or a viewer makes
single calls (remote.py).
"""
