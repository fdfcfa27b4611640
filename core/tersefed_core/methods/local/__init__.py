"""Local-step methods: the sites take many steps on their own rows, and then exchange the change.

They are one loop, in `loop` and `site_half`. A method subclasses it, and may change four things:
the periods, a correction to the sites' gradients, the outer optimiser, and how a change is coded.

    fedavg, diloco, lupa, scaffold    the published methods
    adaptive, spacing                 the default for networks, and its choice of compression
    fleet                             the default where few of the sites are in each round
    momentum, stagger                 what those two share: the outer optimiser, and masked slices
    settings                          the keys that all share
    inner                             SGD at a site, for a task with no optimiser of its own
    stragglers                        what a site sends that was told to stop early
    feedback, statistics              what a codec leaves out, and tensors that skip the codec
    watch, ending                     the shared model's loss, and what a run's end makes of it
"""
