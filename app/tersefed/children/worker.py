"""A worker of `run`. It imports its libraries first, while the parent imports its own."""

import sys

from tersefed.children.child import take_orders
from tersefed.daemons import Worker
from tersefed.plugins import load_module
from tersefed_core.errors import TersefedError


def main() -> None:
    orders = take_orders()
    sys.path += [path for path in orders.pop("path") if path not in sys.path]
    try:
        for source in orders.pop("plugins"):
            load_module(source)
        Worker(**orders).run()
    except TersefedError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
