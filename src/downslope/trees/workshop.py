"""Making boosters for one problem, with the tables and bins that they can share made once."""

from collections.abc import Sequence

import numpy as np

from downslope.data.blocks import Block
from downslope.data.sources import MemorySource, Source
from downslope.runtime.threads import run_all
from downslope.trees import plans
from downslope.trees.binning import Bins, find_edges
from downslope.trees.categories import Unseen, with_categories
from downslope.trees.features import CROSS, Features
from downslope.trees.growing import Booster, LocalBooster, SpreadBooster, Style
from downslope.trees.problem import Problem, Roles
from downslope.trees.settings import BoostSettings
from downslope.trees.teams import Team

NO_CROSSES = np.empty(0, CROSS)
Edges = list[np.ndarray | None]


class Workshop:
    """Bins come from `sample`. With no `source`, the sample is all the rows, and trees grow on it."""

    def __init__(
        self,
        problem: Problem,
        settings: BoostSettings,
        sample: Block,
        source: Source[Block] | None,
        threads: int,
    ) -> None:
        self.problem, self.settings, self.sample = problem, settings, sample
        self.source, self.threads, self.plain = source, threads, Features.plain(problem.layout)
        features = self.plain.width + len(problem.layout.categories)
        self._most_bins = plans.most_bins(settings, problem.counted, features)
        self._own_bins = plans.bins_per_booster(settings, problem.rows, features)
        weights = problem.scaled(sample.weights)
        self._weights = weights if weights.min() < weights.max() else None
        self._plain_edges = self._edges(self.plain, 0)
        self._cross_edges: dict[bytes, Edges] = {}
        self._lookups: dict[Roles, tuple[Features, Edges, Unseen]] = {}

    def team(self, members: Sequence[tuple[Style, Roles, np.ndarray]]) -> Team:
        """Each member is a style, the rows to hold out, and crosses."""
        for _, _, crosses in members:
            if crosses.tobytes() not in self._cross_edges:
                crossed = self.plain._replace(crosses=crosses)
                self._cross_edges[crosses.tobytes()] = self._edges(crossed, crossed.first_cross)
        return Team(run_all(lambda member: self._booster(*member), members, self.threads), self.threads)

    def settled(self, style: Style) -> Style:
        return plans.settled(style, self.settings, self.problem)

    def _booster(self, style: Style, roles: Roles, crosses: np.ndarray) -> Booster:
        if roles not in self._lookups:
            source = MemorySource([self.sample]) if self.source is None else self.source
            features, unseen = with_categories(source, self.problem, roles)
            self._lookups[roles] = features, self._edges(features, features.first_lookup, roles), unseen
        features, edges, unseen = self._lookups[roles]
        edges = self._plain_edges + edges + self._cross_edges[crosses.tobytes()]
        bins = Bins.between(edges, self._own_bins, roles.seed % 4 / 4)
        parts = self.problem, roles, features._replace(crosses=crosses), bins, style, unseen
        if self.source is None:
            return LocalBooster(*parts).load([self.sample])
        return SpreadBooster(*parts).load(self.source)

    def _edges(self, features: Features, first: int, roles: Roles | None = None) -> Edges:
        copies = roles.copies(self.sample) if roles and len(features.lookups) else np.empty(0)
        columns = features.columns(self.sample.rows, copies, first)
        return [find_edges(column, self._weights, self._most_bins) for column in columns]
