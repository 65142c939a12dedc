"""Climbing from a lattice point to the source parameters with the greatest coherent F.

Parameters are (nu, alpha, delta, f1dot). F is nearly quadratic in a template's five linear coordinates, and
templates are far from linear in the parameters. So each step measures that quadratic on the data, and then
maximises it over the parameters without them.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cw_dnn.core.jit import compiled, inlined
from cw_dnn.kernels.blocks import Atoms, demodulate, patterns

_STEPS, _INNER_STEPS = 7, 12
_NUDGE = 0.02  # along a flat axis, for the antenna pattern's derivative
_ENOUGH = 0.03  # a smaller gain in F ends the climb


class Frame(NamedTuple):
    """A search's parameter space, in a form that Numba takes. In flat coordinates, distance^2 is mismatch."""

    box: NDArray[np.float64]  # (4, 2): the limits of each parameter, which may be infinite
    heterodyne_hz: float
    clock_rate: float
    velocity: NDArray[np.float64]  # (3,)
    to_flat: NDArray[np.float64]  # (5, 5)
    from_flat: NDArray[np.float64]
    phase: NDArray[np.float32]  # (5, detector * atom): radians per unit of each flat coordinate


@compiled
def place(frame: Frame, source: NDArray, template: NDArray, slope: NDArray) -> None:
    """Fill in `Motion.templates` of a source, and slope[parameter], its derivative in flat coordinates."""
    cos_a, sin_a, cos_d, sin_d = math.cos(source[1]), math.sin(source[1]), math.cos(source[2]), math.sin(source[2])
    x, y, z, flat = cos_d * cos_a, cos_d * sin_a, sin_d, frame.to_flat
    rate = 1 + frame.clock_rate + x * frame.velocity[0] + y * frame.velocity[1] + z * frame.velocity[2]
    hz = (source[0] + frame.heterodyne_hz) / rate
    template[0], template[1], template[2], template[3] = source[0], hz * x, hz * y, hz * z
    template[4] = source[3] * rate**2
    for c in range(5):
        slope[0, c], slope[3, c] = flat[0, c], flat[4, c]
        slope[1, c] = hz * (x * flat[2, c] - y * flat[1, c])
        slope[2, c] = hz * (cos_d * flat[3, c] - sin_d * (cos_a * flat[1, c] + sin_a * flat[2, c]))


@inlined
def _dot(left: NDArray, i: int, right: NDArray, j: int) -> float:
    total = np.float32(0)
    for s in range(left.shape[1]):
        total += left[i, s] * right[j, s]
    return float(total)


@compiled
def _expand(atoms: Atoms, frame: Frame, template: NDArray, gradient: NDArray, curvature: NDArray) -> float:
    """Return F, and fill in its gradient and Gauss-Newton curvature in flat coordinates, with amplitudes refitted."""
    detectors, count = atoms.weight.shape
    size = detectors * count
    data, pattern = np.empty((detectors, 2, count), np.float32), np.empty((detectors, 2, count), np.float32)
    # Each row of `waves` is a complex wave, scaled to unit noise: real parts, then imaginary parts.
    waves, plain = np.zeros((10, 2 * size), np.float32), np.empty((3, size), np.float32)
    demodulate(atoms, template, np.empty(count, np.int32), data)
    patterns(atoms.tensor, template[1], template[2], template[3], pattern)
    for d in range(detectors):
        for s in range(count):
            i, root = d * count + s, np.float32(math.sqrt(atoms.weight[d, s]))
            plain[0, i], plain[1, i], plain[2, i] = pattern[d, 0, s], pattern[d, 1, s], root
            waves[0, i] = waves[1, size + i] = root * pattern[d, 0, s]
            waves[2, i] = waves[3, size + i] = root * pattern[d, 1, s]
            root += np.float32(1e-20)
            waves[4, i], waves[4, size + i] = data[d, 0, s] / root, data[d, 1, s] / root
    aa, bb, ab = _dot(waves, 0, waves, 0), _dot(waves, 2, waves, 2), _dot(waves, 0, waves, 2)
    aa, bb = aa + 1e-5 * (aa + bb), bb + 1e-5 * (aa + bb)
    determinant, overlap, amplitude = aa * bb - ab**2, np.empty((6, 4)), np.empty((6, 4))
    for row in range(6):  # the data, then the model's derivative along each axis
        if row:
            axis = frame.from_flat[row - 1]
            kx, ky = template[1] + _NUDGE * axis[1], template[2] + _NUDGE * axis[2]
            patterns(atoms.tensor, kx, ky, template[3] + _NUDGE * axis[3], pattern)
            ar, ai = np.float32(amplitude[0, 0]), np.float32(amplitude[0, 1])
            br, bi = np.float32(amplitude[0, 2]), np.float32(amplitude[0, 3])
            for d in range(detectors):
                for s in range(count):
                    i = d * count + s
                    a, b, turn = plain[0, i], plain[1, i], frame.phase[row - 1, i]
                    da = (pattern[d, 0, s] - a) * np.float32(1 / _NUDGE)
                    db = (pattern[d, 1, s] - b) * np.float32(1 / _NUDGE)
                    waves[4 + row, i] = plain[2, i] * (ar * da + br * db - turn * (ai * a + bi * b))
                    waves[4 + row, size + i] = plain[2, i] * (ai * da + bi * db + turn * (ar * a + br * b))
        for part in range(2):
            with_a, with_b = _dot(waves, 4 + row, waves, part), _dot(waves, 4 + row, waves, 2 + part)
            overlap[row, part], overlap[row, 2 + part] = with_a, with_b
            amplitude[row, part] = (bb * with_a - ab * with_b) / determinant
            amplitude[row, 2 + part] = (aa * with_b - ab * with_a) / determinant
    power = 0.0
    for row in range(6):
        for other in range(row + 1):
            explained = 0.0
            for part in range(4):
                explained += overlap[row, part] * amplitude[other, part]
            if row == 0:
                power = explained
            elif other == 0:
                gradient[row - 1] = 2 * (_dot(waves, 4 + row, waves, 4) - explained)
            else:
                value = 2 * (_dot(waves, 4 + row, waves, 4 + other) - explained)
                curvature[row - 1, other - 1] = curvature[other - 1, row - 1] = value
    for c in range(5):
        curvature[c, c] += 0.02 * power + 1e-3  # gaps can leave a direction flat
    return power


@compiled
def _loss(
    frame: Frame, template: NDArray, origin: NDArray, gradient: NDArray, curvature: NDArray, pull: NDArray
) -> float:
    """Return how much F falls from `origin` to a template by the quadratic, and fill in F's gradient there."""
    loss = 0.0
    for c in range(5):
        pull[c] = gradient[c]
    for twice in range(2):
        for c in range(5):
            offset = 0.0
            for e in range(5):
                offset += (template[e] - origin[e]) * frame.to_flat[e, c]
            if twice:
                loss -= offset * (gradient[c] + pull[c]) / 2
            else:
                for e in range(5):
                    pull[e] -= curvature[e, c] * offset
    return loss


@compiled
def _normal_matrix(slope: NDArray, curvature: NDArray, out: NDArray) -> None:
    for p in range(4):
        for q in range(4):
            out[p, q] = 0.0
            for c in range(5):
                for e in range(5):
                    out[p, q] += slope[p, c] * curvature[c, e] * slope[q, e]


@compiled
def _descend(frame: Frame, origin: NDArray, gradient: NDArray, curvature: NDArray, source: NDArray) -> None:
    """Move a source to the top of the quadratic around `origin`, within the box, by Levenberg-Marquardt."""
    template, slope, pull, system, trial = np.empty(5), np.empty((4, 5)), np.empty(5), np.empty((4, 5)), np.empty(4)
    damping, box = 1e-5, frame.box
    for _ in range(_INNER_STEPS):
        place(frame, source, template, slope)
        loss = _loss(frame, template, origin, gradient, curvature, pull)
        _normal_matrix(slope, curvature, system)
        for p in range(4):
            system[p, p], system[p, 4] = system[p, p] * (1 + damping) + 1e-30, 0.0
            for c in range(5):
                system[p, 4] += slope[p, c] * pull[c]
            if (source[p] <= box[p, 0] and system[p, 4] <= 0) or (source[p] >= box[p, 1] and system[p, 4] >= 0):
                system[p, p] *= 1e15
        for p in range(4):
            for q in range(4):
                ratio = system[q, p] / system[p, p] if q != p else 0.0
                for c in range(5):
                    system[q, c] -= ratio * system[p, c]
        for p in range(4):
            trial[p] = min(max(source[p] + system[p, 4] / system[p, p], box[p, 0]), box[p, 1])
        place(frame, trial, template, slope)
        gain = loss - _loss(frame, template, origin, gradient, curvature, pull)
        damping *= 0.2 if gain > 0 else 20.0
        for p in range(4 if gain > 0 else 0):
            source[p] = trial[p]
        if 0 <= gain < 1e-4:
            break


@compiled
def climb(atoms: Atoms, frame: Frame, starts: NDArray, sources: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Fit `sources` in place, from lattice templates near them. Return their templates, F, and F's curvature."""
    count = len(starts)
    templates, powers, normal = starts.copy(), np.full(count, -1.0), np.empty((count, 4, 4))
    gradient, curvature, next_gradient, next_curvature = np.empty(5), np.empty((5, 5)), np.empty(5), np.empty((5, 5))
    template, slope = np.empty(5), np.empty((4, 5))
    for i in range(count):
        _expand(atoms, frame, starts[i], gradient, curvature)
        for _ in range(_STEPS):
            source = sources[i].copy()
            _descend(frame, templates[i], gradient, curvature, source)
            place(frame, source, template, slope)
            gain = _expand(atoms, frame, template, next_gradient, next_curvature) - powers[i]
            if gain > 0:
                powers[i] += gain
                gradient, curvature, next_gradient, next_curvature = next_gradient, next_curvature, gradient, curvature
                _normal_matrix(slope, curvature, normal[i])
                for c in range(5):
                    templates[i, c] = template[c]
                for p in range(4):
                    sources[i, p] = source[p]
            else:
                for c in range(5):
                    gradient[c] /= 3
            if abs(gain) < _ENOUGH:
                break
    return templates, powers, normal
