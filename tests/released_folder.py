"""Run under the release's own code: leaves the working folder as an operator might have it.

Run 1 has ended. Runs 2 (a table), 3 (local steps) and 4 (a table with no penalty) are in
mid-flight, and run 5 is queued.
"""

import json
import os
import sys
import threading
from pathlib import Path

import bowls
import tersefed

CLINICS, WARDS, BOWLS = ["east", "north", "west"], ["lower", "upper"], ["s0", "s1"]
SITES = CLINICS + WARDS + BOWLS
HELD_AT = 5
TABLE = {"task": {"kind": "logistic", "target": "ill"}, "sites": {"names": CLINICS}}
LOCAL = {
    "task": {"kind": "custom"},
    "method": {"name": "fedadam", "period": 3, "step_size": 0.3},
    "sites": {"names": BOWLS},
    "stop": {"rounds": 12},
}
QUEUED = TABLE | {"task": TABLE["task"] | {"l2": 0, "on_missing": "drop"}}
UNPENALISED = QUEUED | {"sites": {"names": WARDS}}


def worker(name, **options):
    if name in BOWLS:
        return tersefed.Worker(name, task=bowls.Bowl, part=(BOWLS.index(name), 2), **options)
    return tersefed.Worker(name, data=f"{name}.csv", **options)


def leave_folder():
    from tersefed_core.rounds.participant import Participant

    handle, held = Participant.handle, {run: threading.Event() for run in (2, 3, 4)}

    def holding(participant, message):
        if message.run in held and message.round >= HELD_AT:
            return held[message.run].set()
        return handle(participant, message)

    Participant.handle = holding
    with tersefed.Coordinator("hub", "127.0.0.1:0"), tersefed.Client("hub") as client:
        for name in SITES:
            threading.Thread(target=worker(name, join=client.invite(name)).run, daemon=True).start()
        result = client.wait(client.submit(TABLE))
        result.save("result")
        Path("predicted.json").write_text(json.dumps(list(result.predict("east.csv")["p_1"])))
        assert [client.submit(job) for job in (TABLE, LOCAL, UNPENALISED, QUEUED)] == [2, 3, 4, 5]
        assert all(event.wait(60) for event in held.values())
    os._exit(0)


if __name__ == "__main__":
    if sys.argv[1:]:
        worker("east", address=sys.argv[1]).run()
    else:
        leave_folder()
