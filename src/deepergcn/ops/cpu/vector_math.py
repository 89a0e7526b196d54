"""Vectorised exp and log, accurate to rounding. Numba's own vectorise only with Intel's SVML."""

import math
from typing import Any

import numpy as np
from numba.extending import overload
from numpy.polynomial import Chebyshev, Polynomial

from deepergcn.ops.cpu.simd import Vector, inline, map_bits, where

LN2 = math.log(2)


def _specialise_by_dtype(build: Any) -> Any:
    """Turn `build(finfo) -> function of a vector` into a function that Numba compiles per precision."""

    def function(x: Vector) -> Vector:
        raise NotImplementedError("only for compiled code")

    overload(function, strict=False, jit_options={"forceinline": True})(
        lambda x: build(np.finfo(str(x.dtype)))
    )
    return function


@inline
def _evaluate_polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Horner's rule, highest power first."""
    value = x * coefficients[0] + coefficients[1]
    for i in range(2, len(coefficients)):
        value = value * x + coefficients[i]
    return value


@_specialise_by_dtype
def _decompose_exp2(info: Any) -> Any:
    """(scale, r, slope) with 2**x = scale * (1 + r * slope), for x too small to overflow."""
    mantissa = info.nmant
    # Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    rounder = 1.5 * 2.0**mantissa + info.maxexp - 1
    # Results are clamped far below rounding error, so that their products are never subnormal and slow.
    floor = 0.7 * info.minexp
    taylor = Polynomial([LN2**k / math.factorial(k) for k in range(1, 20)])
    # A truncated Chebyshev series is as accurate as a Taylor series with one more term.
    series = taylor.convert([-0.5, 0.5], Chebyshev).truncate(6 if info.bits == 32 else 12)
    coefficients = tuple(series.convert(kind=Polynomial).coef[::-1].tolist())

    def decompose(x: Vector) -> tuple[Vector, Vector, Vector]:
        x = where(x < floor, floor, x)
        rounded = x + rounder
        r = x - (rounded - rounder)
        return map_bits(rounded, "shl", mantissa), r, _evaluate_polynomial(r, coefficients)

    return decompose


@inline
def exp2(x: Vector) -> Vector:
    scale, r, slope = _decompose_exp2(x)
    return scale * (r * slope + 1)


@inline
def exp2m1(x: Vector) -> Vector:
    scale, r, slope = _decompose_exp2(x)
    return scale * (r * slope) + (scale - 1)


@_specialise_by_dtype
def log(info: Any) -> Any:
    """For normal positive numbers; infinity and NaN give NaN."""
    mantissa, bias = info.nmant, info.maxexp - 1
    integer_offset = 2.0**mantissa
    one, root_half, offset_bits = np.array([1, 0.5**0.5, integer_offset], info.dtype).view(
        f"i{info.bits // 8}"
    )
    atanh = tuple(2 / (2 * k + 1) for k in range(4 if info.bits == 32 else 10, -1, -1))

    def compute_log(x: Vector) -> Vector:
        # Split into 2**exponent * fraction, with the fraction between sqrt(1/2) and sqrt(2).
        shifted_bits = map_bits(x, "add", one - root_half)
        exponent = map_bits(map_bits(shifted_bits, "lshr", mantissa), "or_", offset_bits) - (
            integer_offset + bias
        )
        fraction = map_bits(map_bits(shifted_bits, "and_", (1 << mantissa) - 1), "add", root_half)
        s = (fraction - 1) / (fraction + 1)
        return exponent * LN2 + (_evaluate_polynomial(s * s, atanh) * s + x * 0)

    return compute_log


@inline
def log1p(x: Vector) -> Vector:
    rounded = 1 + x
    return where(rounded == 1, x, log(rounded) * (x / (rounded - 1)))


@_specialise_by_dtype
def _evaluate_divergence_series(info: Any) -> Any:
    series = tuple((k + 1) / math.factorial(k + 2) for k in range(5 if info.bits == 32 else 11, -1, -1))
    return lambda u: _evaluate_polynomial(u, series)


@inline
def compute_divergence(u: Vector, exp_u: Vector) -> Vector:
    """(u e^u - e^u + 1) / u², without the cancellation near 0."""
    return where(u * u < 0.09, _evaluate_divergence_series(u), ((u - 1) * exp_u + 1) / (u * u))
