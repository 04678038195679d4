"""From a checked design to its estimates."""

from dataclasses import replace

from plmstruct.basis.functions import Basis
from plmstruct.data.design import Design, Source
from plmstruct.data.relations import Relations, find_relations
from plmstruct.discovery.many import idle_controls, without_omitted
from plmstruct.discovery.options import Options
from plmstruct.discovery.stage import discover
from plmstruct.errors import ConvergenceWarning, PLMWarning, warn
from plmstruct.inference.identification import identify
from plmstruct.inference.instruments import instrument
from plmstruct.inference.study import Study
from plmstruct.results.notes import NOT_CONVERGED, warnings_of
from plmstruct.runtime import progress_bar, serial_blas


def _relations_among(design: Design, basis: Basis, options: Options) -> Relations:
    design, _, kept = without_omitted(design, options)
    places = {v: j for j, v in enumerate(kept)}
    found = find_relations(design, [places[v] for v in basis.order if v in places])
    parent, cut_from = ({kept[b]: kept[a] for b, a in pairs.items()} for pairs in (found.parent, found.cut_from))
    return Relations(parent, cut_from, tuple((kept[a], kept[b], kept[c]) for a, b, c in found.products))


@serial_blas()
def study_of(design: Design, source: Source, options: Options, progress: bool | None) -> Study:
    with progress_bar(progress, "plmstruct: finding the structure"):
        basis = Basis(design)
        options = replace(options, omitted=idle_controls(design, basis, options))
        relations = _relations_among(design, basis, options)
        if design.instruments is None or options.treatment is None:
            study = Study(identify(discover(design, options, basis, relations), source))
        else:
            options = replace(options, omitted=options.omitted | {options.treatment})
            study = Study(*instrument(identify(discover(design, options, basis, relations), source)))
    for note in warnings_of(study.model):
        warn(note, ConvergenceWarning if note == NOT_CONVERGED else PLMWarning)
    return study
