"""One control interval: the engine's substeps, with each sensor sampled when it is due."""

import functools
from collections.abc import Callable, Iterable

from embodichain.lab.sim.physics import MAX_SUBSTEPS, World
from embodichain.lab.sim.physics.backend import Sampling
from embodichain.lab.sim.sensors.base import BaseSensor


def run_substeps(
    world: World, sensors: Iterable[BaseSensor], dt: float, total: int, before_substep: Callable[[int], object] | None
) -> None:
    """Take `total` substeps, in as few calls of the engine as the sensors and `before_substep` allow."""
    in_batches, keys, singly, noise_models = [], [], [], []
    for sensor in sensors:
        if sensor.requires_substep_update:
            if (key := sensor.sampling_key) is None:
                singly.append(sensor)
            else:
                in_batches.append(sensor)
                keys.append(key)
        if sensor.noise_model is not None:
            noise_models.append(sensor.noise_model)
    delayed = [model for model in noise_models if model.delay]  # These sample on their schedule, read or not.
    for model in delayed:
        model.sample()
    for sensor in in_batches + singly:
        sensor.begin_control_step()
    done = 0
    while done < total:
        if before_substep is not None:
            before_substep(done)
        coasts = world.kinematic is not None and world.kinematic.coasts  # Such bodies are moved between calls.
        count = 1 if singly or before_substep or coasts or world.networks else min(MAX_SUBSTEPS, total - done)
        for model in delayed:
            count = min(count, model.substeps_to_next_sample())
        world.step(count, Sampling(tuple(keys), functools.partial(_sample, in_batches, dt, count)))
        for sensor in singly:
            sensor.update_physics_step(dt)
        world.new_revision()  # A sensor that was read during this round has since sampled.
        done += count
        for model in noise_models:
            model.ages += count
        for model in delayed:
            model.sample()
    for sensor in in_batches + singly:
        sensor.end_control_step()


def _sample(sensors: list[BaseSensor], dt: float, count: int) -> None:
    for sensor in sensors:
        sensor.update_physics_steps(dt, count)
