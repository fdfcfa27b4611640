"""The coordinator: the sockets, clock and disk around the core's runs, all on one event loop.

coordinator.py opens the state folder and serves the calls of service.py, which callers.py and
authority.py guard. Each worker has a stream (streams.py), whose large replies wait in the spool.
The scheduler starts queued jobs and routes messages to each run's driver, which carries out the
run's instructions. store.py and database.py keep all that must outlast a crash.
"""
