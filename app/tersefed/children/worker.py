"""A worker of `run`. It imports its libraries first, while the parent imports its own."""

import sys
from pathlib import Path
from typing import Any

from tersefed.children.child import take_orders
from tersefed.daemons import Worker
from tersefed_core.errors import TersefedError
from tersefed_core.site.gate import Gate
from tersefed_core.site.offer import UNNAMED, Offer
from tersefed_core.site.participant import Participant
from tersefed_core.site.rules import ONE_OWNER, Choices
from tersefed_core.tasks.task import Site


class _Worker(Worker):
    _own_process = False  # this one already is, and ends with the command

    def _participant(self, choices: Choices, offer: Offer, site: Site) -> Participant:
        return Participant(site, offer.tasks.get(UNNAMED), gate=Gate(ONE_OWNER))

    def _desk_for(self, state: Path, options: dict[str, Any]) -> None:
        """Its folder goes with the run, so it keeps no log."""


def main() -> None:
    orders = take_orders()
    sys.path += [path for path in orders.pop("path") if path not in sys.path]
    try:
        _Worker(**orders).run()
    except TersefedError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
