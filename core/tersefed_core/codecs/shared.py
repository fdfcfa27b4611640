"""`shared:BITS`: `rotate`, in a form whose saving outlasts masks."""

from tersefed_core.codecs.rotate import Rotate


class Shared(Rotate):
    """Under masks a local-step method makes no packet of it: all sites round on one grid."""
