"""The coordinator's side of a private job on tables. It follows from the job alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tersefed_core.arrays import Vector
from tersefed_core.documents import Document
from tersefed_core.errors import InputError
from tersefed_core.tables.design.design import Design
from tersefed_core.tables.private.study import Study
from tersefed_core.tables.report.model import Model
from tersefed_core.tables.schema.schema import VERSION, Column, Schema
from tersefed_core.tables.spelling import tidy
from tersefed_core.tasks.agreement import Agreement, Problem, Table, TaskSpec, shares_by_rows


@dataclass(frozen=True)
class StudyProblem(Problem):
    study: Study = field(kw_only=True)


class PrivateAgreement(Agreement):
    def __init__(self, spec: TaskSpec, study: Study, sites: Iterable[str]) -> None:
        rows, self._study = dict.fromkeys(sites, 1), study
        problem = StudyProblem(study.layout, shares_by_rows(rows), rows, True, 0.0, study=study)
        super().__init__(spec, problem, Document())
        self.first_point = problem.layout.zeros()

    def describe(self) -> tuple[list[Table], list[str]]:
        return [self._study.describe()], []

    def export(self, point: Vector) -> Document:
        study, settings = self._study, self._study.settings
        tensors = self.problem.layout.split(point)
        means, places = tensors.pop("means"), {name: n for n, name in enumerate(study.names.names)}

        def number(name: str, mean: float) -> Column:
            middle, half = study.span(name)
            own: dict[str, Any] = {"centre": middle, "mean": middle + half * mean, "scale": half}
            return Column(name=name, position=places[name], clip=study.entry(name).range, **own)

        def category(name: str) -> Column:
            own: dict[str, Any] = {"levels": study.levels(name), "reference": study.reference(name)}
            return Column(name=name, position=places[name], other=True, **own)

        target = Column(name=study.target, levels=study.levels(study.target) or study.labels)
        schema = Schema(
            version=VERSION,
            target=number(study.target, means[-1]) if study.is_linear else target,
            labels=study.labels,
            positive=settings.positive and [*map(tidy, settings.positive)],
            columns=[*map(number, study.numbers, means), *map(category, study.categories)],
        )
        sites = [*self.rows] if any(settings.named_sites().values()) else []
        tensors = {name: np.array(own) for name, own in tensors.items()}
        return Model(settings, Design(schema), tensors, sites).to_document()

    def adopt(self, model: Document) -> Vector:
        raise InputError("A private job cannot start from an earlier model. Remove --init.")
