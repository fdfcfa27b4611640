"""A bench that holds every masked total to the sum of what its sites truly computed."""

from fractions import Fraction

import numpy as np

from bench import Bench
from tersefed_core.aggregation.fields import Sum
from tersefed_core.protocol.messages import MASKING
from tersefed_core.site.gate import Contribution


class AuditedBench(Bench):
    def __init__(self, *arguments, **options):
        self.answers, self.audited, self.faults = {}, 0, []
        super().__init__(*arguments, **options)

    def on_release(self, name, release):
        if isinstance(release.content, Contribution) and release.message.payload(MASKING):
            self.answers[name, release.message.epoch, release.message.round] = release.content

    def restart_coordinator(self):
        super().restart_coordinator()
        sums, ask = self.run._sums, self.run._sums.ask

        def audited(request, masked):
            replies = yield from ask(request, masked)
            if masked and request.layout.terms and replies.sites and not replies.non_finite:
                self._audit(request, replies)
            return replies

        sums.ask = audited

    def _audit(self, request, replies):
        """It only notes a fault, as the run would catch an exception."""
        self.audited += 1
        counted, unit = set(replies.sites), request.unit or 1.0
        if any(0 < len(counted & {*group}) < len(group) for group in self.partners):
            self.faults.append(f"a sum of {replies.sites} parts partners")
        if len(counted) < 2 and not self.consent:
            self.faults.append(f"a sum holds only {replies.sites}")
        answers = [self.answers[site, request.epoch, request.round] for site in replies.sites]
        for term in request.layout.terms:
            own = [(answer.values[term.name], answer.weight) for answer in answers]
            if term.is_vector:
                allowed = replies.rounding[term.name].bound
            elif isinstance(term.field, Sum):
                allowed = (term.field.within or [1e-26])[0] * term.size * unit
            else:
                continue
            parts = [np.ravel(v.decode() if hasattr(v, "decode") else v) * w for v, w in own]
            scale = float(np.abs(parts).max(initial=0)) or 1.0
            truth = [float(sum(map(Fraction, map(float, x)))) for x in zip(*parts, strict=True)]
            found = np.ravel(replies.totals[term.name])
            error = np.linalg.norm((found - np.multiply(truth, unit)) / scale)
            digits = 1e-5 if term.dtype == "float32" else 1e-13 if term.is_vector else 1e-9
            if not error <= allowed / scale + digits * unit * len(parts) * term.size**0.5:
                self.faults.append(f"{term.name} is off by {error * scale} in {request.round}")
