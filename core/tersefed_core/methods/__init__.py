"""Methods. The files here are what all of them share, and each folder holds a family."""

from typing import Any

from tersefed_core.methods.method import Method
from tersefed_core.registry import Registry

METHODS = Registry[Method[Any]](
    "method",
    {
        "lbfgs": "tersefed_core.methods.solvers.lbfgs:Lbfgs",
        "mixed-extragradient": "tersefed_core.methods.solvers.mixed_extragradient:MixedExtragradient",
        "extragradient": "tersefed_core.methods.solvers.extragradient:Extragradient",
        "descent-ascent": "tersefed_core.methods.solvers.descent_ascent:DescentAscent",
        "masha1": "tersefed_core.methods.masha.loop:Masha1",
        "masha2": "tersefed_core.methods.masha.loop:Masha2",
        "vr-masha1": "tersefed_core.methods.masha.loop:VrMasha1",
        "vr-masha2": "tersefed_core.methods.masha.loop:VrMasha2",
        "pp-masha1": "tersefed_core.methods.masha.loop:Masha1",
        "pp-masha2": "tersefed_core.methods.masha.loop:Masha2",
        "ceg": "tersefed_core.methods.masha.ceg:Ceg",
        "lupa": "tersefed_core.methods.local.lupa:Lupa",
        "ada-lupa": "tersefed_core.methods.local.lupa:AdaLupa",
        "fedavg": "tersefed_core.methods.local.fedavg:FedAvg",
        "fedprox": "tersefed_core.methods.local.fedavg:FedProx",
        "fedadam": "tersefed_core.methods.local.fedavg:FedAdam",
        "scaffold": "tersefed_core.methods.local.scaffold:Scaffold",
        "diloco": "tersefed_core.methods.local.diloco:DiLoCo",
    },
    entry_points="tersefed.methods",
)
