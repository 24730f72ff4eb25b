"""`auto`'s focus stacking in plain torch, for grey frames without gaps, so that it can be fit."""

import numpy as np
import torch
from _fitting import apply
from torch.nn import functional

from sparsefuse.methods.focus import _constants as constants
from sparsefuse.methods.focus._network import N_HINTS

WIDTHS = 8, 16, 24, 20, 12
START = [
    [0.3, 0.3, 0.0, 0.6, 2.3, 0, 0, 0, 1],
    [0.3, 0.4, 0.1, 0.4, 2.3, -2, -1, -1, 0.3],
    [0.3, 0.5, 0.2, 0.3, 2.3, -3, -1, -3, 0.1],
    [0.0, 0.5, 0.5, 0.0, 0.0, 0, -1, 0, 0],
    [0.3, 0.6, 0.1, 0.1, 2.3, -3, -1, -4, 0],
    [0.3, 0.6, 0.1, 0.1, 2.3, -3, -1, -5, 0],
    [0.0, 0.6, 0.1, 0.0, 2.3, 0, -1, 0, 0],
]


def _bands(planes, energy, votes, table, rows, noise):
    """Return (details, score, hardness) for each level, and what is passed on."""
    own, finer, vote, context, *logs, passed_vote = table[rows[0]]
    hardness, own_floor, finer_floor, passed_energy = map(torch.exp, logs)
    if len(rows) == 1:
        score = finer * torch.log2(apply("smooth", energy) + finer_floor)
        score = score + vote * apply("smooth", votes)
        return [(planes, score, hardness)], (planes, energy, votes)
    margin, smaller = constants.MARGINS[rows[0]], apply("reduce", planes)
    details = planes - apply("expand", smaller, planes)
    squares = apply("smooth", apply(margin, (details / noise) ** 2))
    logs = torch.log2(squares + own_floor)
    energy, votes = energy + passed_energy * squares, votes + passed_vote * logs
    passed = apply("reduce", energy), apply("reduce", votes)
    coarser, rest = _bands(smaller, *passed, table, rows[1:], noise)
    score = own * logs + finer * torch.log2(energy + finer_floor) + vote * votes
    score = apply(margin, score + context * apply("expand", coarser[0][1], planes))
    return [(details, score, hardness), *coarser], rest


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        start = torch.tensor(START)
        self.few = torch.nn.Parameter(start.clone())
        self.scoring = torch.nn.Parameter(torch.stack([start, 0 * start]))
        self.layers = torch.nn.ParameterList()
        for width in WIDTHS:
            for n_in, n_out in (5 + N_HINTS, width), (width, width), (width, N_HINTS):
                weights = torch.randn(n_out, n_in, 3, 3) / (27 * n_in) ** 0.5
                weights[0] *= 0.05 if n_out == N_HINTS else 1
                self.layers.append(torch.stack([weights, 0 * weights]))

    def evidence(self, frames, noise):
        """Return the frames' least and most, and each level's evidence, as batches of one."""
        fewness, shallowness = constants.depth_shares(len(frames))
        table = self.scoring[0] + shallowness * self.scoring[1]
        table = fewness * self.few + (1 - fewness) * table
        levels, rest = _bands(frames, 0, 0, table, constants.FINE_ROWS, noise)
        levels[-1:] = _bands(*rest, table, constants.COARSE_ROWS, noise)[0]
        out = []
        for details, score, hardness in levels:
            weights = (np.log(2) * hardness * score).softmax(0)
            fused = (weights * details).sum(0)
            spreads = [each(details, 0) - fused for each in (torch.mean, torch.amin, torch.amax)]
            out.append(torch.stack([fused, *spreads, noise * weights.norm(dim=0)]))
        return [each[None] for each in (frames.amin(0), frames.amax(0), *out)]

    def forward(self, evidence, n_frames, refines=True):
        """Return the picture, and the same before it is kept within the frames' range."""
        (lows, highs, *levels), fused, hints = evidence, None, None
        fewness, shallowness = constants.depth_shares(n_frames)
        for level, features in reversed(list(enumerate(levels))):
            detail = features[:, 0]
            if refines and fewness < 1 and level < constants.N_REFINED:
                if hints is None or level == len(constants.FINE_ROWS) - 2:
                    hints = 0 * features[:, :N_HINTS]
                else:
                    hints = apply("expand", hints, detail)
                hints = functional.pad(
                    torch.cat([features, hints], 1), [constants.N_LAYERS] * 4, "replicate"
                )
                hints = hints.contiguous(memory_format=torch.channels_last)
                for at in range(constants.N_LAYERS):
                    deep, change = self.layers[constants.N_LAYERS * level + at]
                    hints = functional.conv2d(
                        hints.relu() if at else hints, deep + shallowness * change
                    )
                hints = (1 - fewness) * hints.contiguous()
                detail = detail + hints[:, 0]
            fused = detail if fused is None else detail + apply("expand", fused, detail)
        return fused.clamp(lows, highs), fused

    def arrays(self):
        named = {"few": self.few, "scoring": self.scoring}
        named |= {f"layer{at}": each for at, each in enumerate(self.layers)}
        return {name: each.detach().numpy() for name, each in named.items()}
