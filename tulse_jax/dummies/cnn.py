"""The paper's detector: one multi-width network on RT, another on FT, trained on algorithm 3 alone."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import Float
from scipy import special

from tulse_jax.dummies import evaluation
from tulse_jax.dummies.detector import WindowPoints, Windows
from tulse_jax.dummies.network import DUMMY, REAL, FittedSections, SectionDetector
from tulse_jax.dummies.settings import CnnSettings
from tulse_jax.dummies.tracks import Tracks
from tulse_jax.layers import DummyCnn
from tulse_jax.training.method import Context

SWEPT_W = [tenths / 10 for tenths in range(11)]


def total_softmax(
    logits: Float[np.ndarray, "*windows sections 2 2"], w: float
) -> Float[np.ndarray, "*windows sections"]:
    """w softmax(FT) + (1 - w) softmax(RT), as the log odds of a dummy."""
    mixed = special.logsumexp(special.log_softmax(logits, -1), -2, np.array([[w], [1 - w]]))
    return mixed[..., DUMMY] - mixed[..., REAL]


@dataclasses.dataclass(frozen=True, eq=False)
class FittedCnn(FittedSections):
    w: float = 0.5
    w_sweep: tuple[dict[str, float], ...] = ()

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        return total_softmax(logits, self.w)

    def details(self) -> dict[str, Any]:
        return {"w": self.w, "w_sweep": list(self.w_sweep)}


@dataclasses.dataclass(frozen=True)
class CnnDetector(CnnSettings, SectionDetector):
    fitted: ClassVar[type[FittedCnn]] = FittedCnn

    def build(self) -> nn.Module:
        return DummyCnn(separate_banks=self.filter_banks == "separate")

    def fit(self, train: Tracks, validation: Tracks, context: Context) -> FittedCnn:
        """Then the paper's sweep of w, at even odds, on validation users."""
        fitted = self.trained(self.fitted(self), self.examples, train, validation, context)
        if not len(validation):
            return fitted

        def logits_of(points: WindowPoints) -> np.ndarray:
            windows = Windows.of(points)
            return fitted.section_logits(windows)[windows.moving]

        dummy, real = map(logits_of, self.validation_windows(validation))
        sweep = [{"w": w, **evaluation.confusion(total_softmax(real, w), total_softmax(dummy, w), 0)} for w in SWEPT_W]
        best = max(sweep, key=lambda row: row["f1"])
        return dataclasses.replace(fitted, w=best["w"], w_sweep=tuple(sweep))
