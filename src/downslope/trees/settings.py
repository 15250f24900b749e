"""What a user may set for boosted trees. "auto" leaves a choice to `plans.py`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from downslope.runtime.checks import check_number
from downslope.runtime.errors import DownslopeError, suggestion

Auto = Literal["auto"]
DEEPEST = 32
MOST_BINS = 255  # a byte also holds the bin of missing values
WIDEST_SPARSE = 5_000  # every cell is binned, the zeros too
BOOSTED_LOSSES = (
    "squared_error", "huber", "absolute_error", "quantile", "poisson", "gamma", "tweedie", "log_loss",
)  # fmt: skip


@dataclass(frozen=True)
class BoostSettings:
    """`monotone_constraints` maps a column's name or position to 1 or -1, or lists 1, 0 or -1 for each."""

    n_estimators: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    max_depth: int | Auto = "auto"
    min_samples_leaf: int | Auto = "auto"
    subsample: float | Auto = "auto"
    colsample: float | Auto = "auto"
    l2_regularization: float | Auto = "auto"
    max_bins: int | Auto = "auto"
    monotone_constraints: Mapping[Any, int] | Sequence[int] | None = None
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        auto = ("auto",)
        for name in ("n_estimators", "min_samples_leaf"):
            check_number(name, getattr(self, name), at_least=1, at_most=1e9, whole=True, also=auto)
        for name in ("learning_rate", "subsample", "colsample"):
            check_number(name, getattr(self, name), above=0, at_most=1, also=auto)
        check_number("max_depth", self.max_depth, at_least=1, at_most=DEEPEST, whole=True, also=auto)
        check_number("l2_regularization", self.l2_regularization, at_least=0, also=auto)
        check_number("max_bins", self.max_bins, at_least=2, at_most=MOST_BINS, whole=True, also=auto)
        check_number("max_seconds", self.max_seconds, above=0, also=(None,))
        for column, direction in self._constraints().items():
            if direction not in (-1, 0, 1):
                raise DownslopeError(
                    f"monotone_constraints gives column {column!r} the value {direction!r}. "
                    "Use 1 (rising), -1 (falling) or 0 (free)."
                )

    def for_columns(self, names: Sequence[str]) -> "BoostSettings":
        """The same settings, with columns by position alone."""
        given = self.monotone_constraints
        if given is None:
            return self
        if not isinstance(given, Mapping) and len(given) != len(names):
            raise DownslopeError(
                f"monotone_constraints lists {len(given)} columns, but there are {len(names)}."
            )
        # A position is text once it has been through JSON.
        places: dict[Any, int] = {key: place for place in range(len(names)) for key in (place, str(place))}
        places |= {name: place for place, name in enumerate(names)}
        constraints = self._constraints()
        for column in constraints.keys() - places.keys():
            raise DownslopeError(
                f"monotone_constraints names {column!r}, which is no column. {suggestion(str(column), names)}"
            )
        return replace(
            self, monotone_constraints={places[column]: way for column, way in constraints.items()}
        )

    @property
    def directions(self) -> dict[int, int]:
        """1 or -1 for the position of each constrained input column."""
        return {int(place): int(direction) for place, direction in self._constraints().items() if direction}

    def _constraints(self) -> Mapping[Any, Any]:
        given = self.monotone_constraints
        if isinstance(given, Mapping):
            return given
        if given is not None and (isinstance(given, str) or not hasattr(given, "__len__")):
            raise DownslopeError(f"monotone_constraints must be a dict or a list, not {given!r}.")
        return {} if given is None else dict(enumerate(given))
