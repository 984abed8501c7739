"""Candidate search for near-copies, on the low spatial frequencies of their signatures.

Fourier magnitudes are invariant to shifts, and give the neighbours. The phases then give each pair's orientation and
shift.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from fslkit.base.array_types import Indices
from fslkit.data.copies.signatures import LUMA_SIZE, Signatures, unpack_luma

NEIGHBOUR_COUNT = 8
ORIENTATION_COUNT = 8

_MAX_FREQUENCY = 7.3
"""In cycles per image side. Higher frequencies do not survive a zoom or rotation of a few percent."""
_MAX_SHIFT = 2
"""In thumbnail pixels."""
_MIN_SIMILARITY = 0.5
_BATCH_SIZE = 2048
_MAX_BLOCK_ELEMENTS = 1 << 22
_MAX_EXHAUSTIVE_COUNT = 8192
_REFERENCES_PER_CELL = 256
_PROBE_COUNT = 5


def apply_orientation(images: Tensor, orientation: int) -> Tensor:
    """One of the 8 symmetries of a square, on the last two axes. `orientation=0` is the identity."""
    flipped = images.flip([axis for bit, axis in ((1, -1), (2, -2)) if orientation & bit])
    return flipped.mT if orientation & 4 else flipped


def compute_descriptors(signatures: Signatures, indices: Indices) -> Tensor:
    """Unit vectors `[len(indices), F]`, invariant to orientation and contrast and nearly invariant to shifts."""
    permutations = _build_orientation_tables()[0][[0, 1, 4, 5]]  # a half turn does not change magnitudes
    orbits = permutations[:, permutations.amin(dim=0).unique()]
    hadamard = torch.tensor([[1.0, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    descriptors = torch.empty(len(indices), orbits.numel())
    for start in range(0, len(indices), _BATCH_SIZE):
        magnitudes = _compute_spectra(signatures[indices[start : start + _BATCH_SIZE]]).abs()
        components = hadamard @ (magnitudes - magnitudes.mean(dim=1, keepdim=True))[:, orbits]
        components[:, 1:].abs_()
        components[:, 1:] -= 0.7 * components[:, 1:].mean(dim=(1, 2), keepdim=True)
        descriptors[start : start + _BATCH_SIZE] = torch.nn.functional.normalize(components.flatten(1), dim=1)
    return descriptors


def find_neighbours(queries: Tensor, references: Tensor, count: int = NEIGHBOUR_COUNT) -> Indices:
    """`[len(queries), count]` indices of the most similar references, best first and padded with -1."""
    similarities = torch.full((len(queries), count), _MIN_SIMILARITY)
    neighbours = torch.full((len(queries), count), -1)
    for query_indices, reference_indices in _partition_search(queries, references):
        cell = references[reference_indices]
        for block in query_indices.split(max(1, _MAX_BLOCK_ELEMENTS // len(cell))):
            values, positions = (queries[block] @ cell.T).topk(min(count, len(cell)), sorted=False)
            found, known = reference_indices[positions], neighbours[block]
            values[(found[:, :, None] == known[:, None]).any(dim=2)] = -1
            similarities[block], order = torch.cat([similarities[block], values], dim=1).topk(count)
            neighbours[block] = torch.cat([known, found], dim=1).gather(1, order)
    return neighbours.numpy()


def correlate_orientations(first: Signatures, second: Signatures) -> tuple[Tensor, Tensor]:
    """For each pair and orientation of `second`, the peak correlation `[P, 8]` and its (x, y) shift `[P, 8, 2]`."""
    permutations, conjugated = _build_orientation_tables()
    oriented = _compute_spectra(second)[:, permutations]
    oriented.imag *= 1 - 2 * conjugated.float()
    products = torch.view_as_real(_compute_spectra(first).conj()[:, None] * oriented).flatten(2)
    steps = torch.arange(-_MAX_SHIFT, _MAX_SHIFT + 1.0)
    shifts = torch.cartesian_prod(steps, steps)
    angles = 2 * torch.pi / LUMA_SIZE * _list_frequencies() @ shifts.T
    peaks = (products @ torch.stack([angles.cos(), -angles.sin()], dim=1).flatten(0, 1)).max(dim=2)
    return peaks.values, shifts[peaks.indices]


def _partition_search(queries: Tensor, references: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The query and reference indices of each cell of an inverted file. A small search is a single cell."""
    if not len(queries) or not len(references):
        return
    if min(len(queries), len(references)) <= _MAX_EXHAUSTIVE_COUNT:
        yield torch.arange(len(queries)), torch.arange(len(references))
        return
    sample = np.random.default_rng(0).choice(len(references), len(references) // _REFERENCES_PER_CELL, replace=False)
    mean = references.mean(dim=0)
    pivots = torch.nn.functional.normalize(references[sample] - mean, dim=1)

    def assign_cells(points: Tensor) -> tuple[Tensor, ...]:
        blocks = points.split(max(1, _MAX_BLOCK_ELEMENTS // len(pivots)))
        cells = torch.cat([((block - mean) @ pivots.T).topk(_PROBE_COUNT).indices for block in blocks]).flatten()
        return torch.split(cells.argsort(stable=True) // _PROBE_COUNT, cells.bincount(minlength=len(pivots)).tolist())

    for query_indices, reference_indices in zip(assign_cells(queries), assign_cells(references), strict=True):
        if len(query_indices) and len(reference_indices):
            yield query_indices, reference_indices


def _compute_spectra(signatures: Signatures) -> Tensor:
    """Complex unit vectors `[N, F]`. Magnitudes are square-rooted, so that no frequency dominates."""
    parts = (unpack_luma(signatures).flatten(1) @ _build_fourier_basis()).unflatten(1, (2, -1))
    real, imaginary = parts.unbind(dim=1)
    magnitudes = (real.square() + imaginary.square()).sqrt() + 1e-3
    scale = (magnitudes * magnitudes.sum(dim=1, keepdim=True)).rsqrt()
    return torch.complex(real * scale, imaginary * scale)


@cache
def _list_frequencies() -> Tensor:
    """`[F, 2]` (x, y) frequencies of one half-plane."""
    steps = torch.arange(-int(_MAX_FREQUENCY), int(_MAX_FREQUENCY) + 1.0)
    grid = torch.cartesian_prod(steps, steps)
    half = grid[len(grid) // 2 + 1 :]
    return half[half.norm(dim=1) <= _MAX_FREQUENCY]


@cache
def _build_fourier_basis() -> Tensor:
    """`[pixels, 2 F]`: windowed zero-mean cosines, then sines, scaled to flatten the spectrum of a natural image."""
    frequencies, steps = _list_frequencies(), torch.arange(LUMA_SIZE) - (LUMA_SIZE - 1) / 2
    taper = torch.cos(torch.pi * steps / LUMA_SIZE) ** 1.5
    window = torch.outer(taper, taper).reshape(-1, 1)
    angles = 2 * torch.pi / LUMA_SIZE * torch.cartesian_prod(steps, steps).flip(1) @ frequencies.T
    waves = torch.cat([angles.cos(), -angles.sin()], dim=1)
    waves -= (window * waves).sum(dim=0) / window.sum()
    basis: Tensor = window * waves * frequencies.norm(dim=1).repeat(2) ** 1.5
    return basis


@cache
def _build_orientation_tables() -> tuple[Tensor, Tensor]:
    """Both `[8, F]`: the source of each coefficient of a reoriented image, and whether it is conjugated."""
    frequencies = _list_frequencies()
    sources = torch.stack(
        [
            (frequencies.flip(1) if orientation & 4 else frequencies)
            * torch.tensor([-1 if orientation & bit else 1 for bit in (1, 2)])
            for orientation in range(ORIENTATION_COUNT)
        ]
    )
    matches = (sources[:, :, None] == torch.cat([frequencies, -frequencies])).all(dim=3).int().argmax(dim=2)
    return matches % len(frequencies), matches >= len(frequencies)
