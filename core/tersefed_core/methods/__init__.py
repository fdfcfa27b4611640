"""Methods. The files here are what all of them share, and each folder holds a family.

A `Method` (method.py) has two halves. At the coordinator, `lead` is a generator that yields an
`Ask` and gets the `Total` of the answers (exchange.py). At a site, `answer` gives the fields that
were asked for. ends.py has what each half is given, coding.py the wrappers that make a lossy codec
exact, constants.py the theorems' constants, and auto.py the choice of a default.
"""

from typing import Any

from tersefed_core.methods.method import Method
from tersefed_core.registry import Registry

METHODS = Registry[Method[Any]](
    "method",
    {
        "lbfgs": f"{__name__}.solvers.lbfgs:Lbfgs",
        "direct": f"{__name__}.solvers.direct:Direct",
        "mixed-extragradient": f"{__name__}.solvers.mixed_extragradient:MixedExtragradient",
        "extragradient": f"{__name__}.solvers.extragradient:Extragradient",
        "descent-ascent": f"{__name__}.solvers.descent_ascent:DescentAscent",
        "masha1": f"{__name__}.masha.loop:Masha1",
        "masha2": f"{__name__}.masha.loop:Masha2",
        "vr-masha1": f"{__name__}.masha.loop:VrMasha1",
        "vr-masha2": f"{__name__}.masha.loop:VrMasha2",
        "pp-masha1": f"{__name__}.masha.loop:Masha1",
        "pp-masha2": f"{__name__}.masha.loop:Masha2",
        "ceg": f"{__name__}.masha.ceg:Ceg",
        "lupa": f"{__name__}.local.lupa:Lupa",
        "ada-lupa": f"{__name__}.local.lupa:AdaLupa",
        "fedavg": f"{__name__}.local.fedavg:FedAvg",
        "fedprox": f"{__name__}.local.fedavg:FedProx",
        "fedadam": f"{__name__}.local.fedavg:FedAdam",
        "scaffold": f"{__name__}.local.scaffold:Scaffold",
        "adaptive": f"{__name__}.local.adaptive:Adaptive",
        "fleet": f"{__name__}.local.fleet:Fleet",
        "diloco": f"{__name__}.local.diloco:DiLoCo",
        "dp-sgd": f"{__name__}.private.sgd:DpSgd",
        "dp-descent": f"{__name__}.private.descent:DpDescent",
    },
    entry_points="tersefed.methods",
)
