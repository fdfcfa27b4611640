"""Many real workers in one process, each with its own stream. Usage: crowd.py TOKENS FIRST"""

import sys
import threading
from pathlib import Path

from ours import Adding

import tersefed

# Each thread that waits for the interpreter wakes at this interval, and here hundreds wait.
sys.setswitchinterval(1)
tokens, first = Path(sys.argv[1]).read_text().split(), int(sys.argv[2])
for index, token in enumerate(tokens, first):
    part = index, index + 1
    worker = tersefed.Worker(
        f"site-{index}", join=token, task=Adding, part=part, allow_unmasked=True
    )
    threading.Thread(target=worker.run).start()
