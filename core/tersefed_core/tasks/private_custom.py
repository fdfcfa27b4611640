"""The workers' own task in a private run, where the model itself might tell of the rows.

A vocabulary's size, a buffer of means or a bias that starts at a class's share would. Such a model
differs from site to site. So each first sends only a tag of its model, under a key that the
coordinator lacks, and the model is fetched once all tags are equal.
"""

import hmac
import json
from collections.abc import Mapping
from dataclasses import replace
from statistics import mode

import numpy as np

from tersefed_core.aggregation.fields import Dialogue, PerSite, Query, Reply
from tersefed_core.arrays import Vector
from tersefed_core.documents import Document, fingerprint
from tersefed_core.errors import InputError, listing
from tersefed_core.privacy.errors import PublicError
from tersefed_core.privacy.settings import Privacy
from tersefed_core.tasks.agreement import Agreement, LocalData, Summary, TaskFactory, TaskSpec
from tersefed_core.tasks.custom import CustomSpec, describe
from tersefed_core.tasks.task import Site, Task

_TAG, _MODEL = "tag", "model"
_REMEDY = (
    "In a private run its shapes, first weights and buffers must not depend on a site's rows. "
    "Build it from constants and the job's seed, or load one public file at every site."
)


class PrivateCustomSpec(CustomSpec):
    """The [task] section of a private job on the workers' own network."""

    def private(self) -> TaskSpec:
        return self

    def check_privacy(self, privacy: Privacy) -> None:
        if privacy.min_rows and (privacy.rows or 0) < privacy.min_rows:
            raise InputError(
                "A network's rows are not counted before it trains, so privacy.min_rows needs a "
                "privacy.rows that is at least as large. Give that, or remove privacy.min_rows."
            )
        if privacy.min_rows is None and 0 < (privacy.rows or 0) < privacy.rows_for_a_network:
            raise InputError(
                f"The job's {privacy.rows:,} rows are too few, so nothing was spent. At ε = "
                f"{privacy.epsilon:g} even a small network needs about "
                f"{privacy.rows_for_a_network:,}, or it is mostly noise. Add sites, or raise "
                "privacy.epsilon. To run it anyway, set privacy.min_rows = 0."
            )

    def open(self, site: Site, factory: TaskFactory | None) -> LocalData:
        task, first_point = self._build(site, factory)
        task.become_private()
        # A loader's batch size may follow its rows, and the run has no use for it.
        told = describe(task).fields | {"batch": 1}
        told.pop("takes_asked_steps", None)  # it takes its own steps
        mark = _mark(told)

        def answer(topic: str, given: Document, secret: bytes) -> Reply:
            if topic == _TAG:
                tag = hmac.digest(secret, (mark + fingerprint(first_point)).encode(), "sha256")
                return {_TAG: Document({_TAG: tag.hex()})}
            asked = given.fields["site"] == site.name
            return {_MODEL: Document(told, {"point": first_point}) if asked else Document()}

        def build(terms: Document) -> Task:
            if terms.fields[_MODEL] != mark:
                raise PublicError(f"Its model is no longer that of the other sites. {_REMEDY}")
            return task

        return LocalData(Summary(task.rows, ""), build, answer=answer)

    def check_summary(self, summary: Summary) -> None:
        """It is empty."""

    def agree(self, summaries: Mapping[str, Summary], method: str) -> Dialogue[Agreement]:
        ask = Query(_TAG, {_TAG: PerSite(lambda own: str(own.fields.get(_TAG)))}, keyed=True)
        tags = (yield ask).per_site[_TAG]
        usual = mode(tags.values())
        if odd := [site for site, tag in tags.items() if tag != usual]:
            raise InputError(f"The model at {listing(odd)} differs from the others. {_REMEDY}")
        first = next(iter(summaries))
        ask = Query(_MODEL, {_MODEL: PerSite(self._parse)}, Document({"site": first}))
        model = (yield ask).per_site[_MODEL][first]
        if not model.fields:
            raise InputError(
                f"{first} does not send its model. Install the same version of tersefed everywhere."
            )
        return self.restore(summaries, model, method)

    def _parse(self, model: Document) -> Document:
        if model.fields:
            layout = self._described(model).layout
            point: Vector = model.arrays.get("point", np.zeros(0))
            fits = (point.shape, point.dtype.name) == ((layout.size,), layout.dtype)
            if not (fits and np.isfinite(point).all()):
                raise ValueError("its first point does not fit its own layout")
        return model

    def restore(
        self, summaries: Mapping[str, Summary], saved: Document | None, method: str
    ) -> Agreement:
        assert saved
        told = Document(saved.fields)
        agreement = self._agreement({s: replace(o, document=told) for s, o in summaries.items()})
        agreement.terms, agreement.record = Document({_MODEL: _mark(told.fields)}), told
        agreement.first_point = saved.arrays.get("point")
        return agreement


def _mark(told: Mapping[str, object]) -> str:
    """Equal before and after the description has travelled."""
    return fingerprint(np.frombuffer(json.dumps(told, sort_keys=True).encode(), np.uint8))
