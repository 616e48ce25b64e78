"""Measures each unit's sensitivity, the loss when it alone is in INT8, and picks its best range."""

import heapq
import math
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from foveal.spec import ModelSpec
from foveal_calibration.datasets.samples import Samples
from foveal_calibration.int8.drift import Baseline, Drift
from foveal_calibration.int8.placement import Unit
from foveal_calibration.int8.range_choices import RangeChoices
from foveal_calibration.int8.ranges import Ranges
from foveal_calibration.int8.subgraph import Subgraph, Tensors
from foveal_calibration.int8.validators import FEWEST_OBJECTS, require_objects
from foveal_calibration.progress import progress
from foveal_export.graph.graph import Graph

_LOOKED_AT_PER_IMAGE = 3
# Equalising may add a Mul and an Add, so benefits that come to this part of the budget in all are given up.
_NEGLIGIBLE_PART = 0.15
_CLEARLY_BETTER = 0.9  # A later candidate must do this well, because losses on a few images are noisy.


def tune(
    graph: Graph, spec: ModelSpec, choices: RangeChoices, samples: Samples, count: int, max_loss: float
) -> tuple[Ranges, dict[Unit, float]]:
    """Return the best ranges, and each unit's loss with them, on `count` samples.

    Statistics cannot tell which of the largest values lie on the objects, so the ranges are measured.
    """
    meter, best, sensitivities = _Meter(graph, spec, choices, samples, count), Ranges(), {}
    negligible = _NEGLIGIBLE_PART * max_loss / sum(map(len, choices.tied_units))
    for units in progress(sorted(choices.tied_units, key=meter.first_reader), "Measuring each layer"):
        meter.advance_to(units)
        loss, ranges = meter.best_of(units, choices.plain(units), negligible)
        if loss > negligible:
            new_loss, new_ranges = meter.best_of(units, choices.equalised(units), negligible)
            if new_loss < loss - negligible:
                loss, ranges = new_loss, new_ranges
        best |= ranges
        for unit in units:
            sensitivities[unit] = meter.loss([unit], ranges) if len(units) > 1 else loss
    return best, sensitivities


class _Meter:
    """Estimates the loss of mAP from quantising some activations. Rounded weights add little to that.

    The FP32 tensors that are live at a unit are carried along the graph, so that a unit costs only the
    nodes that it affects, and memory holds only one cut through the graph for each image.
    """

    def __init__(
        self, graph: Graph, spec: ModelSpec, choices: RangeChoices, samples: Samples, count: int
    ) -> None:
        self._graph, self._choices = graph, choices
        whole = Subgraph(graph, graph.outputs)
        images = _with_most_objects(graph, spec, whole, samples, count)
        self._live: list[Tensors] = [{graph.input: image} for image in images]
        self._outputs = list(map(whole, self._live))
        self._baselines = [Baseline(spec, found) for found in self._outputs]

    def first_reader(self, units: Sequence[Unit]) -> int:
        tensors = {name for unit in units for name in unit.tensors}
        return next(index for index, node in enumerate(self._graph.nodes) if tensors.intersection(node.input))

    def advance_to(self, units: Sequence[Unit]) -> None:
        advance = Subgraph(self._graph, _live_at(self._graph, self.first_reader(units)), self._live[0])
        for index, tensors in enumerate(self._live):
            self._live[index] = advance(tensors)

    def best_of(
        self, units: Sequence[Unit], candidates: Iterable[Ranges], enough: float
    ) -> tuple[float, Ranges]:
        """Return the least loss and its ranges. Stop at a loss that is small `enough`."""
        least, best = math.inf, Ranges()
        for ranges in candidates:
            if (loss := self.loss(units, ranges)) < least * _CLEARLY_BETTER:
                least, best = loss, ranges
            if least < enough:
                break
        return least, best

    def loss(self, units: Sequence[Unit], ranges: Ranges) -> float:
        changed = self._graph.downstream((name for unit in units for name in unit.tensors), lambda _: True)
        affected = [name for name in self._graph.outputs if name in changed]
        run = Subgraph(self._choices.simulated(units, ranges), affected, self._live[0])
        return Drift.total(
            baseline.compare(exact | run(tensors))
            for baseline, exact, tensors in zip(self._baselines, self._outputs, self._live, strict=True)
        ).ap_loss


def _with_most_objects(
    graph: Graph, spec: ModelSpec, whole: Subgraph, samples: Samples, count: int
) -> Samples:
    """Return `count` images with many objects, which tell the most. Look at more while objects are few."""
    objects: dict[Path, float] = {}
    for path in random.Random(0).sample(samples.paths, len(samples)):
        (image,) = Samples([path])
        objects[path] = Baseline(spec, whole({graph.input: image})).confident_objects
        if len(objects) >= _LOOKED_AT_PER_IMAGE * count and sum(objects.values()) >= max(
            count, FEWEST_OBJECTS
        ):
            break
    require_objects(sum(objects.values()), f"{len(samples)} calibration images")
    return Samples(heapq.nlargest(count, objects, key=objects.__getitem__))


def _live_at(graph: Graph, position: int) -> list[str]:
    """Return the tensors that are computed before the node at `position` and needed from there on."""
    made = {graph.input, *(name for node in graph.nodes[:position] for name in node.output)}
    needed = {name for node in graph.nodes[position:] for name in node.input}
    return sorted(made & {*needed, *graph.outputs})
