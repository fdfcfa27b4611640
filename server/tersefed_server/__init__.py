"""The coordinator: the sockets, clock and disk around the core's runs, all on one event loop.

coordinator.py opens the state folder (folder.py) and serves the calls of service.py, which
callers.py and authority.py guard and views.py answers. Each worker has a stream (streams.py,
connections.py), whose large replies wait in the spool. The scheduler starts queued jobs, within
memory.py's limit and unless crashes.py blames them, and routes messages to each run's driver,
which carries out the run's instructions.

All that must outlast a crash is in the store: its database, history and run files, and the audit
trail. disk.py holds space back for a full disk, and backup.py and restore.py copy the folder.
"""
