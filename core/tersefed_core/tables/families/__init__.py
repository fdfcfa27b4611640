"""The kinds of model. docs/contributor/contributing.md lists the steps to add one."""

from tersefed_core.tables.families.binomial import Binomial
from tersefed_core.tables.families.cox import Cox
from tersefed_core.tables.families.family import Family
from tersefed_core.tables.families.gaussian import Gaussian
from tersefed_core.tables.families.multinomial import Multinomial
from tersefed_core.tables.families.poisson import Poisson
from tersefed_core.tables.schema.schema import Schema

FAMILIES: dict[str, type[Family]] = {
    "linear": Gaussian,
    "logistic": Binomial,
    "poisson": Poisson,
    "cox": Cox,
}


def family_of(kind: str, schema: Schema) -> Family:
    return (Multinomial if schema.outputs > 1 else FAMILIES[kind])(schema)
