"""The difficulty head and the budget allocator (Eq. 5)."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class DifficultyHead(nn.Module):
    """A linear score of each step's state. It starts at zero, so every step starts with the same retention."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(hidden_size))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """(batch, steps, hidden size) to (batch, steps)."""
        # Only differences within a trace are ranked. Unit length lets one learning rate serve every model.
        states = states.float() * mask[..., None]
        centred = states - states.sum(1, keepdim=True) / mask.sum(1)[:, None, None]
        return (functional.normalize(centred, dim=-1, eps=1e-3) * self.weight.float()).sum(-1)


class Allocator(nn.Module):
    """r = sigmoid(w * d + b) (Eq. 5), with w kept positive so that a harder step never gets less."""

    def __init__(self, initial_retention: float) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.bias = nn.Parameter(torch.tensor([initial_retention]).logit(eps=0.05))

    @property
    def scale(self) -> Tensor:
        return self.log_scale.float().exp()

    def forward(self, difficulty: Tensor) -> Tensor:
        return torch.sigmoid(self.scale * difficulty + self.bias.float())


class Budgeter(nn.Module):
    """What Stage 2 trains beside the model. Serving does not need it."""

    def __init__(self, hidden_size: int, initial_retention: float) -> None:
        super().__init__()
        self.head = DifficultyHead(hidden_size)
        self.allocator = Allocator(initial_retention)
