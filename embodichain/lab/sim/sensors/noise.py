"""Noise on a sensor's values. A draw depends on the env's seed, its episode and the sample, never on who reads when."""

import warp as wp

from embodichain.utils import Config, configclass
from embodichain.utils.field_types import Fraction, NonNegative
from embodichain.utils.rng import advanced, scrambled, unit_draw

wp.set_module_options({"enable_backward": False})


@configclass(kw_only=True)
class NoiseCfg(Config):
    """In the units of the data, and applied in this order. A miss stays 0."""

    std: NonNegative = 0.0
    """Of white Gaussian noise, drawn for each value of each sample."""
    bias: NonNegative = 0.0
    """The standard deviation of each value's offset, drawn at each reset."""
    drift: NonNegative = 0.0
    """That of the offset's random walk over one second."""
    quantum: NonNegative = 0.0
    """Values are rounded to multiples of this."""
    dropout: Fraction = 0.0
    """The chance that a pixel, a ray, or else the whole sample, is lost and reads 0."""


@wp.func
def _stream(episode: wp.int64, salt: int, tick: wp.int64, reading: int) -> wp.uint64:
    """The start of the draws for one reading of one sample."""
    state = scrambled(scrambled(wp.uint64(episode) ^ wp.uint64(salt)) + wp.uint64(tick))
    return scrambled(state + wp.uint64(reading))


@wp.func
def _gaussian(state: wp.uint64) -> float:
    return wp.sqrt(-2.0 * wp.log(unit_draw(state))) * wp.cos(wp.tau * unit_draw(~state))


@wp.kernel
def add_noise(
    episodes: wp.array[wp.int64],
    salt: int,
    std: float,
    bias: float,
    drift: float,
    quantum: float,
    dropout: float,
    offsets: wp.array3d[float],
    envs: wp.array[wp.int64],
    ticks: wp.array[wp.int64],
    seconds: wp.array[float],
    values: wp.array3d[float],
    is_lost: wp.array2d[wp.bool],
) -> None:
    """A thread per reading of `values` (N, readings, width). `is_lost` starts as the misses, and gains the dropouts.

    `seconds` (N,) have passed since each env's last sample. For an episode's first it is -1 less those since the reset.
    """
    row, reading = wp.tid() // values.shape[1], wp.tid() % values.shape[1]
    env = int(envs[row])
    state = _stream(episodes[env], salt, ticks[row], reading)
    if unit_draw(state) < dropout:
        is_lost[row, reading] = True
    for column in range(values.shape[2]):
        value = values[row, reading, column]
        state = advanced(advanced(state))
        if std > 0.0:
            value += std * _gaussian(state)
        if offsets.shape[0] > 0:
            step = _gaussian(state - wp.uint64(1))
            if seconds[row] < 0.0:
                offsets[env, reading, column] = step * wp.sqrt(bias * bias - drift * drift * (seconds[row] + 1.0))
            else:
                offsets[env, reading, column] = offsets[env, reading, column] + step * drift * wp.sqrt(seconds[row])
            value += offsets[env, reading, column]
        if quantum > 0.0:
            value = wp.round(value / quantum) * quantum
        values[row, reading, column] = wp.where(is_lost[row, reading], 0.0, value)
