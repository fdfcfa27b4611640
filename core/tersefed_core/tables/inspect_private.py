"""For a site's owner: how a private job reads a file, since the job itself tells nobody."""

from tersefed_core.privacy.settings import Privacy
from tersefed_core.tables.check import Inspection
from tersefed_core.tables.private.rows import PrivateRows
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.settings import TableSettings
from tersefed_core.tasks.agreement import Summary
from tersefed_core.tasks.task import Site


def inspect_private(site: Site, settings: TableSettings, privacy: Privacy) -> Inspection:
    study = Study.of(settings)
    rows, (epsilon, delta) = PrivateRows(study, site), privacy.promise
    notes = [
        f"Only noisy sums leave the site, with ε = {epsilon:g} and δ = {delta:g} in all. The "
        "counts above stay here.",
        f"At this ε the model needs about {study.rows_needed(privacy):,} rows over all sites.",
    ]
    reading = [f"Read for a private job: {rows.rows:,} rows to use.", *rows.remarks]
    return Inspection(reading, study.describe(), notes, Summary(1, "").to_document().fields, [])
