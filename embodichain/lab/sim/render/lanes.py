"""Arithmetic on four values at once, which the compiler turns into the CPU's vector instructions.

Three habits of the kernels come from what Warp generates. Hot loops use `while`, since `range` costs some ten more
instructions a turn. They index `unchecked` arrays. And four integers travel as floats or as a row of `Integers`, since
a `wp.vec4i` is passed as two 64-bit halves, which the compiler then fails to vectorize.
"""

from typing import Any

import warp as wp

wp.set_module_options({"enable_backward": False})

_FLAGS = (
    "-march=native -mllvm=-inline-threshold=9000 -mllvm=-inline-cold-callsite-threshold=3000 "
    "-mllvm=-select-opti-loop-cycle-gain-threshold=1000000 "  # Or selects become branches that cannot be predicted.
    "-ffp-contract=fast -menable-no-nans -fno-signed-zeros -Wno-nan-infinity-disabled"
)
FAST_MATH = {"enable_backward": False, "optimization_level": 3, "cpu_compiler_flags": _FLAGS}
"""Options for a module of kernels. Minima become vector instructions only without NaNs, which `Renderer` keeps out."""

stage = wp.func(inline=False)
"""Decorates a kernel's large steps. Inlined, they take much longer to compile."""

LANES = 4

MISS = 1e30
"""The distance of a ray that meets nothing."""

NOT_NEGATIVE = 2**31 - 1
"""As a mask on an index, it spares a hot lookup Warp's handling of negative ones."""

Vectors: Any = wp.types.matrix((3, LANES), float)
"""Four vectors side by side, a row per axis."""

Integers: Any = wp.types.matrix((3, LANES), int)


@wp.func
def unchecked(array: wp.array[Any]) -> Any:
    """A contiguous array whose stride the compiler knows. It has no length, and takes no negative index."""
    return wp.array(ptr=array.ptr, shape=(0,), dtype=array.dtype)


@wp.func
def quads_from(array: wp.array[float], first: int) -> wp.array[wp.vec4]:
    """The values from `first` on, four at a time and `unchecked`."""
    return wp.array(ptr=array.ptr + wp.uint64(first) * wp.uint64(4), shape=(0,), dtype=wp.vec4)


@wp.func
def xyz(vector: wp.vec4) -> wp.vec3:
    return wp.vec3(vector[0], vector[1], vector[2])


@wp.func
def lane_numbers() -> wp.vec4:
    return wp.vec4(0.0, 1.0, 2.0, 3.0)


@wp.func
def spread(vector: wp.vec3) -> Vectors:
    """One vector in every lane."""
    return wp.matrix_from_rows(wp.vec4(vector[0]), wp.vec4(vector[1]), wp.vec4(vector[2]))


@wp.func
def lane_of(vectors: Vectors, lane: int) -> wp.vec3:
    return wp.vec3(vectors[0, lane], vectors[1, lane], vectors[2, lane])


@wp.func
def along(vectors: Vectors, direction: wp.vec3) -> wp.vec4:
    """The dot product of each vector with one direction."""
    return vectors[0] * direction[0] + vectors[1] * direction[1] + vectors[2] * direction[2]


@wp.func
def dots(a: Vectors, b: Vectors) -> wp.vec4:
    return wp.cw_mul(a[0], b[0]) + wp.cw_mul(a[1], b[1]) + wp.cw_mul(a[2], b[2])


@wp.func
def crosses(a: Vectors, b: Vectors) -> Vectors:
    return wp.matrix_from_rows(
        wp.cw_mul(a[1], b[2]) - wp.cw_mul(a[2], b[1]),
        wp.cw_mul(a[2], b[0]) - wp.cw_mul(a[0], b[2]),
        wp.cw_mul(a[0], b[1]) - wp.cw_mul(a[1], b[0]),
    )


@wp.func
def scaled(vectors: Vectors, factors: wp.vec4) -> Vectors:
    """Each vector times its own factor."""
    return wp.matrix_from_rows(
        wp.cw_mul(vectors[0], factors), wp.cw_mul(vectors[1], factors), wp.cw_mul(vectors[2], factors)
    )


@wp.func
def turned(rotation: wp.mat33, vectors: Vectors) -> Vectors:
    return wp.matrix_from_rows(along(vectors, rotation[0]), along(vectors, rotation[1]), along(vectors, rotation[2]))


@wp.func
def square_roots(values: wp.vec4) -> wp.vec4:
    """0 for a negative value."""
    safe = wp.max(values, wp.vec4())
    return wp.vec4(wp.sqrt(safe[0]), wp.sqrt(safe[1]), wp.sqrt(safe[2]), wp.sqrt(safe[3]))


@wp.func
def normalized(vectors: Vectors) -> Vectors:
    return scaled(vectors, wp.cw_div(wp.vec4(1.0), square_roots(dots(vectors, vectors) + wp.vec4(1e-36))))


@wp.func
def if_less(a: wp.vec4, b: wp.vec4, then: wp.vec4, otherwise: wp.vec4) -> wp.vec4:
    """`then` in the lanes where a < b."""
    result = wp.vec4()
    for lane in range(LANES):
        result[lane] = wp.where(a[lane] < b[lane], then[lane], otherwise[lane])
    return result


@wp.func
def reciprocals(values: wp.vec4) -> wp.vec4:
    """1 / values, and finite where they are 0."""
    return wp.cw_div(wp.vec4(1.0), if_less(wp.abs(values), wp.vec4(1e-18), wp.vec4(1e-18), values))


@wp.func
def largest(values: wp.vec4) -> float:
    return wp.max(wp.max(values[0], values[1]), wp.max(values[2], values[3]))


@wp.func
def smallest(values: wp.vec4) -> float:
    return wp.min(wp.min(values[0], values[1]), wp.min(values[2], values[3]))


@wp.func
def floors(values: wp.vec4) -> wp.vec4:
    return wp.vec4(wp.floor(values[0]), wp.floor(values[1]), wp.floor(values[2]), wp.floor(values[3]))


@wp.func
def clamped(values: wp.vec4, low: float, high: float) -> wp.vec4:
    return wp.min(wp.max(values, wp.vec4(low)), wp.vec4(high))


@wp.func
def signs(values: wp.vec4) -> wp.vec4:
    """-1 or 1."""
    return if_less(values, wp.vec4(), wp.vec4(-1.0), wp.vec4(1.0))


@wp.func
def saturated(colours: Vectors) -> Vectors:
    """Colours with each channel at most 1."""
    one = wp.vec4(1.0)
    return wp.matrix_from_rows(wp.min(colours[0], one), wp.min(colours[1], one), wp.min(colours[2], one))
