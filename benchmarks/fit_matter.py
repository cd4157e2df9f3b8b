"""Train the network of `lyamap matter` on the mocks that `matter_mocks.py` made. Needs PyTorch.

The density is fitted by least squares, which makes it a posterior mean. Each error is fitted as
the 68.3% quantile of the residual's size. It takes about an hour on one core.
"""

import argparse
import math
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

from lyamap.core.box import Box
from lyamap.inference import network
from lyamap.inference.inputs import CELL, FOREST_INPUTS, GALAXY_INPUTS
from lyamap.numerics.separable import gaussian_smoothing
from lyamap.numerics.threads import in_threads, serial_blas

FINE, MIDDLE = 16, 32  # channels
CONVOLUTIONS = {
    "fine_in": (FOREST_INPUTS + GALAXY_INPUTS, FINE),
    "middle_in": (FINE, MIDDLE),
    "middle_down": (MIDDLE, MIDDLE),
    "coarse_in": (MIDDLE, MIDDLE),
    "coarse": (MIDDLE, MIDDLE),
    "middle_up": (MIDDLE, MIDDLE),
    "fine_up": (FINE, FINE),
    "fine_out": (FINE, FINE),
}
SIDE, BATCH = 32, 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOSS_WEIGHTS = (0.0, 0.01, 0.1, 1.0, 1.5, 0.5)  # of the squared residual at each of the WIDTHS
ERROR_WEIGHT = 0.1
LARGEST_GRADIENT = 10.0
QUANTILE = 0.683
CALIBRATION_STEPS, CALIBRATION_PARTS = 3000, 200


class Stage(NamedTuple):
    """A run of `steps` from a learning `rate`, in which a share of the examples has galaxies."""

    steps: int
    rate: float
    with_galaxies: float
    favours_dense: bool  # dense surveys have small residuals, and would otherwise count for little


STAGES = (Stage(3800, 3e-3, 0.5, False), Stage(3500, 1.5e-3, 0.65, True))


def channels_first(values: torch.Tensor) -> torch.Tensor:
    return values.permute(0, 4, 1, 2, 3)


def channels_last(values: torch.Tensor) -> torch.Tensor:
    return values.permute(0, 2, 3, 4, 1)


def convolve(values: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
    kernel = matrix.reshape(3, 3, 3, -1, matrix.shape[1]).permute(4, 3, 0, 1, 2)
    return channels_last(functional.conv3d(channels_first(values), kernel, padding=1))


def halve(values: torch.Tensor) -> torch.Tensor:
    values = values[:, ::2] + values[:, 1::2]
    values = values[:, :, ::2] + values[:, :, 1::2]
    return (values[:, :, :, ::2] + values[:, :, :, 1::2]) / 8


def double(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    count, x, y, z, channels = values.shape
    blocks = values.reshape(count, x, 1, y, 1, z, 1, channels)
    return blocks.expand(count, x, 2, y, 2, z, 2, channels).reshape(like.shape)


TORCH = network.Operations(convolve, halve, double, functional.silu)


def initial_weights() -> dict[str, torch.Tensor]:
    shapes = {name: (27 * inputs, outputs) for name, (inputs, outputs) in CONVOLUTIONS.items()}
    shapes |= {"narrow": (MIDDLE, FINE), "cells": (FINE, 2 * FINE)}
    shapes["head"] = (2 * FINE, 1 + len(network.WIDTHS))
    weights = {name: torch.randn(shape) / math.sqrt(shape[0]) for name, shape in shapes.items()}
    weights["head"] *= 0.1
    biases = {f"{name}_bias": torch.zeros(shapes[name][1]) for name in shapes if name != "narrow"}
    return {name: values.to(DEVICE) for name, values in (weights | biases).items()}


def smoothing_matrix(width: float) -> torch.Tensor:
    """Along one axis. The cells themselves supply a part of the width."""
    box = Box((SIDE * CELL, SIDE * CELL, CELL), (SIDE, SIDE, 1))
    smooth = gaussian_smoothing(box, (math.sqrt(width**2 - CELL**2 / 16), 0, 0))
    return torch.from_numpy(smooth(np.eye(SIDE, dtype=np.float32)[..., None])[..., 0])


MATRICES = torch.stack([smoothing_matrix(width) for width in network.WIDTHS[2:]]).to(DEVICE)


def smoothings(values: torch.Tensor) -> torch.Tensor:
    """A batch of fields at each of the WIDTHS, along a first axis. Two are within a cell."""
    smoothed = [
        (matrix @ (matrix @ (values @ matrix.T)).flatten(2)).reshape(values.shape)
        for matrix in MATRICES.to(values.device)
    ]
    return torch.stack([values, values, *smoothed])


def example(
    parts: list[dict[str, torch.Tensor]], stage: Stage, rng: np.random.Generator
) -> torch.Tensor:
    """One part's inputs and then its two truths, turned and mirrored at random."""
    part = parts[rng.integers(len(parts))]
    forest, galaxies = (
        part[name][rng.integers(len(part[name]))] for name in ("forest", "galaxies")
    )
    if rng.random() > stage.with_galaxies:
        galaxies = torch.zeros_like(galaxies)
    truths = [part[name][..., None] for name in ("density", "fine")]
    values = torch.cat([forest, galaxies, *truths], -1)
    values = values.flip([axis for axis in range(3) if rng.random() < 0.5])
    return (values.transpose(0, 1) if rng.random() < 0.5 else values).float().contiguous()


def losses(
    weights: dict[str, torch.Tensor], batch: torch.Tensor, stage: Stage
) -> tuple[torch.Tensor, ...]:
    """The density's loss, and the errors'."""
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        raw = network.forward(weights, batch[..., :-2], TORCH)
    raw = raw.float().movedim(-1, 0).contiguous()
    found = smoothings(network.density_of(raw[0]))
    true = smoothings(batch[..., -2].contiguous())
    true[0] = batch[..., -1]
    missed = found - true
    worth = 0.3 + batch[..., 4].flatten(1).mean(1) ** 2 if stage.favours_dense else 1
    squares = (missed.square().flatten(2).mean(2) * worth).mean(1) @ raw.new_tensor(LOSS_WEIGHTS)
    log_error = raw[1:] + raw.new_tensor(network.TYPICAL_LOG_ERRORS).reshape(-1, 1, 1, 1, 1)
    log_error = log_error + network.ERROR_POWER * found.detach().log()
    excess = (missed.detach().abs() + 1e-6).log() - log_error
    return squares, pinball(excess)


def pinball(excess: torch.Tensor) -> torch.Tensor:
    """The loss that is least when the share QUANTILE of the excesses is negative."""
    return (excess * (QUANTILE - (excess < 0).float())).mean()


def read_parts(folder: Path) -> list[dict[str, np.ndarray]]:
    parts = []
    for path in sorted(folder.glob("*.npz")):
        arrays = dict(np.load(path))
        parts += [{name: values[n] for name, values in arrays.items()} for n in range(8)]
    return parts


def cells_of(weights: dict[str, np.ndarray], part: dict[str, np.ndarray]) -> tuple[np.ndarray, ...]:
    """Some cells of a part's surveys: their summaries, and the logs of their residuals' sizes."""
    weights = {name: values.astype(np.float32) for name, values in weights.items()}
    rng = np.random.default_rng(0)
    summaries, residuals = [], []
    for number, forest in enumerate(part["forest"]):
        inputs = np.concatenate([forest, part["galaxies"][0] * number], -1).astype(np.float32)
        density, summary = network.summarised(weights, inputs, 1)
        missed = smoothings(torch.from_numpy(density - part["density"])[None])[:, 0].numpy()
        missed[0] = ndimage.shift(density, 0.25, mode="reflect") - part["fine"]
        chosen = rng.integers(density.size, size=1500)
        summaries.append(summary.reshape(density.size, -1)[chosen])
        residuals.append(missed.reshape(-1, density.size).T[chosen])
    sizes = np.log(abs(np.concatenate(residuals)) + 1e-6) - network.TYPICAL_LOG_ERRORS
    return np.concatenate(summaries), sizes


def calibration(
    weights: dict[str, np.ndarray], parts: list[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    """The weights of `network.calibrated`, for a trained U-Net."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with serial_blas():
        cells = in_threads(partial(cells_of, weights), parts[:CALIBRATION_PARTS])
    summary, sizes = (
        torch.from_numpy(np.concatenate(one)).float() for one in zip(*cells, strict=True)
    )
    fitted = {
        "errors_in": torch.randn(summary.shape[1], FINE) / math.sqrt(summary.shape[1]),
        "errors_in_bias": torch.zeros(FINE),
        "errors_out": torch.zeros(FINE, sizes.shape[1]),
        "errors_out_bias": torch.zeros(sizes.shape[1]),
    }
    optimiser = torch.optim.Adam([values.requires_grad_() for values in fitted.values()])
    for step in range(CALIBRATION_STEPS):
        rows = torch.randint(len(sizes), (4096,))
        pinball(sizes[rows] - network.calibrated(fitted, summary[rows], TORCH)).backward()
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / CALIBRATION_STEPS)
        optimiser.step()
        optimiser.zero_grad()
    return stored(fitted)


def stored(weights: dict[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {
        name: values.detach().cpu().numpy().astype(np.float16) for name, values in weights.items()
    }


def train(
    weights: dict[str, torch.Tensor], parts: list[dict[str, torch.Tensor]], stage: Stage
) -> None:
    steps, rate = stage.steps, stage.rate
    rng = np.random.default_rng(steps)
    for values in weights.values():
        values.requires_grad_()
    kernels = [weights[name] for name in CONVOLUTIONS]
    others = [values for name, values in weights.items() if name not in CONVOLUTIONS]
    optimisers = [
        torch.optim.Muon(kernels, rate, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(others, rate),
    ]
    recent = []
    for step in range(steps):
        batch = torch.stack([example(parts, stage, rng) for _ in range(BATCH)])
        squares, errors = losses(weights, batch, stage)
        (squares + ERROR_WEIGHT * errors).backward()
        # Clipping the gradient often would slight the rare peaks, and the mean would fall short.
        size = torch.nn.utils.clip_grad_norm_(weights.values(), LARGEST_GRADIENT)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
            optimiser.step()
            optimiser.zero_grad()
        recent.append(torch.stack([squares, errors, size]).detach())
        if (step + 1) % 250 == 0 or step + 1 == steps:
            means = torch.stack(recent).mean(0).tolist()
            print(step + 1, np.round(means, 4), time.strftime("%X"), flush=True)
            recent.clear()


def main(folder: Path, output: Path, start: Path | None) -> None:
    torch.manual_seed(0)
    parts = read_parts(folder)
    weights = initial_weights()
    if start:
        earlier = np.load(start)
        weights = {name: torch.tensor(earlier[name], device=DEVICE).float() for name in weights}
    torch.backends.cudnn.benchmark = True
    tensors = [
        {name: torch.as_tensor(part[name], device=DEVICE) for name in part} for part in parts
    ]
    for stage in STAGES[-1:] if start else STAGES:
        train(weights, tensors, stage)
    arrays = stored(weights)
    np.savez_compressed(output, **arrays, **calibration(arrays, parts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the mocks")
    parser.add_argument("output", type=Path, help="such as src/lyamap/data/matter.npz")
    parser.add_argument("--start", type=Path, help="weights to give only the last stage")
    options = parser.parse_args()
    main(options.folder, options.output, options.start)
