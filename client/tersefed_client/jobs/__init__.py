"""Keeps a site's jobs apart from its daemon, which must outlive them and always hear a stop.

    stream <-> Supervisor <-> Runner: a process or a thread, with the Participant and its Gate
                                 ^
                              keeper: ends a process that passes its memory or loses its daemon

The supervisor reads each OPEN, for the owner's desk. Other frames it passes on as they are.
"""
