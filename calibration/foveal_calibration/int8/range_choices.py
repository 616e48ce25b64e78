"""The ranges that units may be given, with and without equalising, and the graphs that they lead to."""

from collections.abc import Iterator, Sequence

import numpy as np

from foveal.arrays import Array, Floats
from foveal_calibration.int8.activations import Activations
from foveal_calibration.int8.channels import FIXED, Channels
from foveal_calibration.int8.equalising import GainSearch
from foveal_calibration.int8.placement import Unit, groups_of
from foveal_calibration.int8.qdq import append_qdq
from foveal_calibration.int8.ranges import Ranges, Scales
from foveal_calibration.int8.shifting import add_shifts, shiftable_channels
from foveal_calibration.options import Method
from foveal_export.graph.graph import Graph

_WIDENINGS = (1, 1.3, 1.7)
_CAUTIONS = (2, 16)  # The first is best for most layers. Near the head, clipping can cost far more.


class RangeChoices:
    """`tied_units` lists the sets of units that share channel ids, as along a residual path."""

    def __init__(
        self, graph: Graph, units: Sequence[Unit], activations: Activations, method: Method, *, equalise: bool
    ) -> None:
        self._graph, self._activations, self._method, self._equalise = graph, activations, method, equalise
        self._channels = Channels(graph)
        self.tied_units: list[list[Unit]] = []
        for unit in units:
            own = self._ids([unit]) - {FIXED} if equalise else set()
            tied = [others for others in self.tied_units if own & self._ids(others)]
            self.tied_units = [others for others in self.tied_units if others not in tied]
            self.tied_units.append([*(other for others in tied for other in others), unit])

    def plain(self, units: Sequence[Unit]) -> Iterator[Ranges]:
        """Yield the method's own ranges and wider ones. Where equalising is likely to win, yield only one."""
        last: Scales = {}
        for widening in _WIDENINGS[1:2] if self._can_equalise(units) else _WIDENINGS:
            if (scales := self._activations.scales(groups_of(units), self._method, widening)) != last:
                yield Ranges(last := scales)

    def equalised(self, units: Sequence[Unit]) -> Iterator[Ranges]:
        """Yield ranges with gains and shifts, if the units can have gains."""
        if self._can_equalise(units):
            groups, shiftable = groups_of(units), dict[str, Array]()
            for group in groups:
                shiftable |= shiftable_channels(self._graph, group)
            search = GainSearch(groups, self._channels.ids, self._activations.channels, shiftable)
            yield from map(search.best, _CAUTIONS)

    def untuned(self) -> Ranges:
        """Return the ranges for all units that are usually best."""
        ranges = Ranges()
        for units in self.tied_units:
            ranges |= next(self.equalised(units), None) or next(self.plain(units))
        return ranges

    def applied(self, units: Sequence[Unit], ranges: Ranges) -> Graph:
        """Return the float graph with the gains and shifts that `units` need.

        Gains that are folded into weights stay for other units too, so that rounded weights suit any choice.
        """
        kept = self._channels.in_weights.copy()
        kept[list(self._ids(units))] = True
        graph = self._channels.with_gains(np.where(kept, self._gains(ranges), np.float32(1)))
        add_shifts(graph, groups_of(units), ranges.shifts)
        return graph

    def simulated(self, units: Sequence[Unit], ranges: Ranges) -> Graph:
        """Return the float graph with the units' activations rounded as these ranges would round them."""
        graph, gains = self._graph.copy(), self._gains(ranges)
        nodes, graph.nodes = graph.nodes, []
        sources = {name for group in groups_of(units) for name in group.sources}
        rounded: dict[str, str] = {}
        for node in nodes:
            for name in sorted(sources.intersection(node.input) - rounded.keys()):
                steps = ranges.scales[name] / gains[self._channels.ids[name]]
                correction = -self._activations.channels[name].mean_error(steps)[:, None, None]
                zero_points = np.rint(ranges.shifts.get(name, 0 * steps) / ranges.scales[name])
                if len(steps) == 1:
                    steps, correction, zero_points = (
                        each.reshape(()) for each in (steps, correction, zero_points)
                    )
                quantised = append_qdq(graph, name, steps, axis=1, zero_point=zero_points)
                rounded[name] = graph.add("Add", [quantised, correction], f"{quantised}/corrected")
            node.input[:] = [rounded.get(name, name) for name in node.input]
            graph.nodes.append(node)
        return graph

    def _can_equalise(self, units: Sequence[Unit]) -> bool:
        return self._equalise and FIXED not in self._ids(units)

    def _gains(self, ranges: Ranges) -> Floats:
        gains = np.ones(self._channels.count, np.float32)
        gains[list(ranges.gains)] = list(ranges.gains.values())
        return gains

    def _ids(self, units: Sequence[Unit]) -> set[int]:
        return {each for unit in units for name in unit.tensors for each in self._channels.ids[name].tolist()}
