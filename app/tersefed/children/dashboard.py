"""The dashboard beside `demo` and `run`. It prints its URL.

It loads nothing until its first visitor comes, so a run that nobody watches pays nothing for it.
"""

import select
import threading
from pathlib import Path

from tersefed.children.child import take_orders
from tersefed_dashboard.access import kept_token, listen_on, page_url


def main() -> None:
    state, listener = Path(take_orders()["state"]), listen_on("127.0.0.1:0")
    token = kept_token(state)
    print(page_url("http", "127.0.0.1", listener.getsockname()[1], token))
    select.select([listener], [], [])
    from tersefed_dashboard.server import Dashboard

    with Dashboard(state, listener, token):
        threading.Event().wait()


if __name__ == "__main__":
    main()
