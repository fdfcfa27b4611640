"""A `serve --plugin` under which the job named "poison" kills the coordinator in its round 3."""

import os
import signal

from tersefed_core.coordinator.run import Run

receive = Run.receive


def deadly(run, *arguments):
    if run.job.name == "poison" and run.traffic.rounds == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    receive(run, *arguments)


Run.receive = deadly
