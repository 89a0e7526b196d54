"""The arithmetic of the reductions. It is elementwise, so threads never exchange values.

The state of max, softmax and power is (anchor, mass, total). A key is an activation times the sign of t or
p, and the anchor is the largest key so far, so no exponent is positive. `mass` sums the weights, or counts
max's ties. `total` sums the weighted offsets from the anchor for softmax, and the weights less 1 for power.
"""

import triton
import triton.language as tl

from deepergcn.ops.messages import SMALLEST_POWER, Reduction

SUM, MEAN, MAX, SOFTMAX, SOFTMAX_SG, POWER = (tl.constexpr(int(reduction)) for reduction in Reduction)
_SMALLEST_POWER = tl.constexpr(SMALLEST_POWER)
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def load_parameter(inputs: tl.tuple, REDUCTION: tl.constexpr, dtype: tl.constexpr) -> tl.tensor:
    """t or p; 0 for the other reductions."""
    value = tl.zeros((), dtype)
    if inputs.parameter_tensor is not None:
        value = tl.load(inputs.parameter_tensor).to(dtype)
    elif REDUCTION > MAX:
        value += inputs.parameter
    if REDUCTION == POWER:
        value = tl.where(tl.abs(value) < _SMALLEST_POWER, _SMALLEST_POWER, value)
    return value


@triton.jit
def get_empty_key(like: tl.tensor) -> tl.tensor:
    """Below every key, but finite, so that a weight of 0 times its offset is 0."""
    return tl.full(like.shape, -1e300 if like.dtype == tl.float64 else -1e38, like.dtype)


@triton.jit
def _get_exponent_bias(active: tl.tensor) -> tl.tensor:
    """Added to an exponent, this masks a weight at no cost: the addition is part of an fma."""
    return tl.where(active, 0.0, -float("inf"))[:, None]


@triton.jit
def _compute_exp_remainder(u: tl.tensor) -> tl.tensor:
    """(e^u - 1 - u) / u² by its series, for |u| < 0.3."""
    series = tl.zeros_like(u) + 1
    for k in tl.static_range(14 if u.dtype == tl.float64 else 8, 2, -1):
        series = 1 + series * u * (1.0 / k)
    return series * 0.5


@triton.jit
def _rebase_state(
    state: tl.tuple, new: tl.tensor, parameter: tl.tensor, REDUCTION: tl.constexpr, EPS: tl.constexpr
) -> tl.tuple:
    """The state's mass and total, measured from the anchor `new`."""
    anchor, mass, total = state
    if REDUCTION == MAX:
        mass = tl.where(anchor == new, mass, 0)
    elif REDUCTION == POWER:
        exponent = tl.where(mass == 0, 0, parameter * tl.log((tl.abs(anchor) + EPS) / (tl.abs(new) + EPS)))
        weight = tl.exp(exponent)
        precise = exponent + exponent * exponent * _compute_exp_remainder(tl.maximum(exponent, -0.3))
        total += mass * tl.where(exponent > -0.3, precise, weight - 1)
        mass *= weight
    else:
        offset = anchor - new
        weight = tl.exp2(tl.abs(parameter) * _LOG2_E * offset)
        mass, total = weight * mass, weight * (total + mass * offset)
    return mass, total


@triton.jit
def accumulate_edges(
    state: tl.tuple,
    values: tl.tuple,
    actives: tl.tuple,
    parameter: tl.tensor,
    REDUCTION: tl.constexpr,
    EPS: tl.constexpr,
) -> tl.tuple:
    """Add a few activations of each node to its state, which is rebased once for all of them."""
    anchor, mass, total = state
    if REDUCTION < MAX:
        for index in tl.static_range(len(values)):
            total += tl.where(actives[index][:, None], values[index], 0)
    else:
        keys: tl.tuple = ()
        for index in tl.static_range(len(values)):
            active = actives[index][:, None]
            sign = tl.where(active, tl.where(parameter < 0, -1.0, 1.0), 0.0).to(anchor.dtype)
            keys += (values[index] * sign + tl.where(active, 0, get_empty_key(sign)),)
            anchor = tl.maximum(anchor, keys[index], propagate_nan=tl.PropagateNan.ALL)
        mass, total = _rebase_state(state, anchor, parameter, REDUCTION, EPS)
        for index in tl.static_range(len(values)):
            if REDUCTION > MAX and REDUCTION < POWER:
                offset = keys[index] - anchor
                weight = tl.exp2(tl.abs(parameter) * _LOG2_E * offset + _get_exponent_bias(actives[index]))
                mass, total = mass + weight, total + weight * offset
            else:
                zeros = tl.zeros_like(mass)
                edge = keys[index], zeros + actives[index][:, None].to(mass.dtype), zeros
                edge_mass, edge_total = _rebase_state(edge, anchor, parameter, REDUCTION, EPS)
                mass, total = mass + edge_mass, total + edge_total
    return anchor, mass, total


@triton.jit
def merge_states(
    state: tl.tuple, other: tl.tuple, parameter: tl.tensor, REDUCTION: tl.constexpr, EPS: tl.constexpr
) -> tl.tuple:
    """`other` may have no mass, and then its anchor does not count."""
    anchor, mass, total = state
    other_anchor, other_mass, other_total = other
    if REDUCTION >= MAX:
        other_anchor = tl.where((other_mass == 0) & (other_anchor == 0), anchor, other_anchor)
        anchor = tl.maximum(anchor, other_anchor, propagate_nan=tl.PropagateNan.ALL)
        mass, total = _rebase_state(state, anchor, parameter, REDUCTION, EPS)
        other = other_anchor, other_mass, other_total
        other_mass, other_total = _rebase_state(other, anchor, parameter, REDUCTION, EPS)
    return anchor, mass + other_mass, total + other_total


@triton.jit
def finalize_reduction(
    state: tl.tuple, degree: tl.tensor, parameter: tl.tensor, REDUCTION: tl.constexpr, EPS: tl.constexpr
) -> tl.tuple:
    """The aggregate, and the statistics (centre, factor) from which `compute_edge_gradients` works.

    The weights are measured from the rounded aggregate, the centre, and `factor` normalises exactly those.
    So two statistics suffice, and lose no digits at any t or p.
    """
    anchor, mass, total = state
    result, centre, factor = total + degree * EPS, total, total
    if REDUCTION == MEAN:
        result = total / degree + EPS
    elif REDUCTION == MAX:
        result, centre, factor = anchor + EPS, anchor, 1 / mass
    elif REDUCTION == POWER:
        # log1p keeps the digits that matter as p nears 0, and log those that matter as it grows.
        shortfall, largest = total / degree, tl.abs(anchor) + EPS
        rounded = 1 + shortfall
        log1p = tl.where(rounded == 1, shortfall, tl.log(rounded) * shortfall / (rounded - 1))
        result = largest * tl.exp(tl.where(shortfall > -0.5, log1p, tl.log(mass / degree)) / parameter)
        centre, factor = result, result / (mass * tl.exp(parameter * tl.log(largest / result)))
    elif REDUCTION != SUM:
        key = anchor + total / mass
        centre = tl.where(parameter < 0, -key, key)
        result, factor = centre + EPS, tl.exp2(tl.abs(parameter) * _LOG2_E * (key - anchor)) / mass
    return tl.where(degree > 0, result, 0), centre, factor


@triton.jit
def compute_edge_gradients(
    value: tl.tensor,
    grad: tl.tensor,
    centre: tl.tensor,
    active: tl.tensor,
    parameter: tl.tensor,
    REDUCTION: tl.constexpr,
    EPS: tl.constexpr,
) -> tl.tuple:
    """Each edge's gradient before its ReLU, and its term of t's or p's gradient.

    `grad` is the target's gradient times its factor, and 0 where the edge is not `active`.
    """
    grad_parameter = tl.zeros_like(value)
    if REDUCTION == MAX:
        grad = tl.where(value < centre, 0, grad)
    elif REDUCTION == POWER:
        deviation = tl.where(active[:, None] & (centre != 0), tl.log((value + EPS) / centre), 0)
        u = parameter * deviation
        weight, small = tl.exp(u), tl.abs(u) < 0.3
        series = 1 + (u - 1) * _compute_exp_remainder(tl.where(small, u, 0))
        grad_parameter = grad * deviation * deviation
        grad_parameter *= tl.where(small, series, ((u - 1) * weight + 1) / (u * u))
        grad *= weight / (value + EPS)
    elif REDUCTION > MAX:
        deviation = value - centre
        grad *= tl.exp2(parameter * _LOG2_E * deviation + _get_exponent_bias(active))
        if REDUCTION == SOFTMAX:
            product = grad * deviation
            grad, grad_parameter = grad + parameter * product, product * deviation
    return tl.where(value == 0, 0, grad), grad_parameter
