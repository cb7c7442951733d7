"""Steer training so that kept / original tokens lands on `target_retention`."""

from dataclasses import dataclass

from torch import Tensor

_GAIN = 0.5
_LEAK = 0.02
_BIAS_PER_PRESSURE = 10.0
_MAX_BIAS = 3.0


@dataclass
class RetentionController:
    """A damped, clamped integrator of the retention error.

    Its pressure raises b' of Eq. 8, which moves the allocator over many steps. It is also taken straight off each
    retention: b' alone acts too late for a short run, and cannot hold retention up where the slope is flat.
    """

    target: float | None
    pressure: float = 0.0
    tokens_seen: float = 0.0
    protected_seen: float = 0.0

    @property
    def bias(self) -> float:
        """What to add to b'."""
        return _clamp(_BIAS_PER_PRESSURE * self.pressure, _MAX_BIAS)

    def correct(self, retention: Tensor) -> Tensor:
        """The retention to prune to. Its gradient is that of `retention`."""
        pressure = -1.0 if self.target == 1 else self.pressure
        return (retention.detach() - pressure).clamp(0, 1) + (retention - retention.detach())

    def update(self, kept: float, protected: float, total: float) -> None:
        """Take in one optimiser step's token counts, summed over ranks."""
        if self.target is None or not total:
            return
        self.tokens_seen += total
        self.protected_seen += protected
        # Only unprotected tokens are steered, so a target below the protected share winds nothing up.
        free_seen = max(self.tokens_seen - self.protected_seen, 1)
        free_share = max(self.target * self.tokens_seen - self.protected_seen, 0) / free_seen
        error = (kept - protected - free_share * (total - protected)) / total
        self.pressure = _clamp((1 - _LEAK) * self.pressure + _GAIN * error, 1.0)


def _clamp(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))
