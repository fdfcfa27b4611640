"""Local-step methods: the sites take many steps on their own rows, and then exchange the change.

They are one loop, in `loop`. A method subclasses it, and may change four things: the periods, a
correction to the sites' gradients, the outer optimiser, and how a change is coded.

    fedavg, diloco, lupa, scaffold    the published methods
    adaptive, spacing                 the default for networks, and its choice of compression
    stagger                           its uplink under masks
    settings                          the keys that all share
    inner                             SGD at a site, for a task with no optimiser of its own
    feedback, statistics              what a codec leaves out, and tensors that skip the codec
    watch, ending                     the shared model's loss, and what a run's end makes of it
"""
