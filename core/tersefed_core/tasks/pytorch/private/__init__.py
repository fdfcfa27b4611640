"""A `TorchTask` in a private run: sums of gradients to which no row adds more than a bound.

A row's gradient is that of a batch of that row alone. Opacus finds many at once, where it is shown
to give the same. Whatever is refused is refused on made-up rows, so a refusal tells of none.
"""

import logging
from importlib import import_module
from importlib.util import find_spec

from tersefed_core.privacy.errors import PublicError

if find_spec("opacus") is None:
    raise PublicError('A private network needs Opacus. Install it: pip install "tersefed[opacus]"')

# Opacus configures the whole program's logging as it is imported, unless there is a handler.
logging.root.addHandler(_placeholder := logging.NullHandler())
try:
    import_module("opacus")
finally:
    logging.root.removeHandler(_placeholder)
