"""Tasks: what a site knows, and how the sites agree on it.

A `Task` (task.py) is one site's operator. A kind of task is a `TaskSpec` (agreement.py), which
opens a site's data, leads the set-up at the coordinator, and gives the `Agreement` that reports on
the model. custom.py is the kind for users' own tasks, pytorch/ builds such a task from a network,
and bilinear.py and tables/ are built in.
"""

from tersefed_core.registry import Registry
from tersefed_core.tasks.agreement import TaskSpec

TASKS = Registry[TaskSpec](
    "task kind",
    {
        "logistic": "tersefed_core.tables.spec:TableSpec",
        "linear": "tersefed_core.tables.spec:TableSpec",
        "poisson": "tersefed_core.tables.spec:TableSpec",
        "cox": "tersefed_core.tables.survival.spec:CoxSpec",
        "kaplan-meier": "tersefed_core.tables.survival.spec:KaplanMeierSpec",
        "describe": "tersefed_core.tables.describe.spec:DescribeSpec",
        "bilinear": "tersefed_core.tasks.bilinear:BilinearSpec",
        "custom": "tersefed_core.tasks.custom:CustomSpec",
    },
)
