"""Scoring a policy over one whole episode in each env."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from embodichain.lab.gym import TaskEnv, VelocityCommandCfg
from embodichain.lab.gym.feet import foot_names
from embodichain.lab.gym.terms.feet import STANDING_STILL
from embodichain.learn.ranks import derived_seed

_BOUNCE = 0.04  # Seconds; a shorter flight is a foot that bounces as it lands.


def evaluate(env: TaskEnv, policy: Callable[[Any, Tensor | None], Tensor], seed: int) -> dict[str, Any]:
    """Means over the episodes, which have the task's noise and events, and seeds that no training uses.

    `policy` is called as a `Policy` is. The task's own metrics count as they are in each episode's last step.
    """
    if env.max_episode_steps is None:
        raise ValueError("this task has no time limit: give the episodes one with --set max_episode_steps=1000")
    env.is_trial = True
    obs: Any = env.reset(seed=derived_seed(seed))[0]
    ended = None
    is_running = torch.ones(env.num_envs, dtype=torch.bool, device=env.device)
    steps, returns, failures = torch.zeros(3, env.num_envs, device=env.device)
    at_end: dict[str, dict[str, float]] = {"log": {}, "terminations": {}, "metrics": {}}
    gait = _Gait(env) if _Gait.applies_to(env) else None
    while is_running.any():
        command = env.commands["velocity"].clone() if gait else None
        obs, reward, terminated, _, info = env.step(policy(obs, ended), sensors=(), final_obs=False)
        ended = info["_log"]
        steps += is_running
        returns += reward * is_running
        failures += terminated & is_running
        if (is_last := ended & is_running).any():
            for key, means in at_end.items():
                for name, values in info[key].items():
                    means[name] = means.get(name, 0.0) + values[is_last].sum().item() / env.num_envs
        is_running = is_running & ~ended
        if gait and command is not None:
            gait.add(command, is_running)  # An env that ended shows its next episode.
    metrics = {
        "episodes": env.num_envs,
        "return": returns.mean().item(),
        "episode_seconds": steps.mean().item() * env.control_dt,
        "fall_rate" if gait else "termination_rate": failures.mean().item(),
    }
    if "success" in env.cfg.metrics:
        metrics["success_rate"] = at_end["metrics"]["success"]
    tables = {"rewards": at_end["log"], "terminations": at_end["terminations"], "metrics": at_end["metrics"]}
    return metrics | (gait.metrics() if gait else {}) | tables


class _Gait:
    """How well a legged robot follows its command, and how it steps while it is told to move."""

    @staticmethod
    def applies_to(env: TaskEnv) -> bool:
        return "feet" in env.histories and isinstance(env.cfg.commands.get("velocity"), VelocityCommandCfg)

    def __init__(self, env: TaskEnv) -> None:
        self._env, self._feet = env, env.histories["feet"]
        self._has_landed = torch.zeros_like(self._feet.found)
        self._errors, self._steps, self._moving_steps = torch.zeros(2, device=env.device), 0, 0
        self._flights, self._air_time = torch.zeros(2, self._has_landed.shape[1], device=env.device)

    def add(self, command: Tensor, counted: Tensor) -> None:
        live = self._env.robot.live
        planar = (live.linear_velocity[:, :2] - command[:, :2]).norm(dim=1)
        self._errors += torch.stack([planar, (live.angular_velocity[:, 2] - command[:, 2]).abs()])[:, counted].sum(1)
        moving = counted & (command.norm(dim=1) > STANDING_STILL)
        self._steps, self._moving_steps = self._steps + int(counted.sum()), self._moving_steps + int(moving.sum())
        flights = self._feet.landed_air_time
        is_step = (flights >= _BOUNCE) & self._has_landed & moving[:, None]
        self._flights += is_step.sum(0)
        self._air_time += (flights * is_step).sum(0)
        self._has_landed |= self._feet.found

    def metrics(self) -> dict[str, Any]:
        velocity_error, yaw_rate_error = (self._errors / max(self._steps, 1)).tolist()
        rates = self._flights / (max(self._moving_steps, 1) * self._env.control_dt)
        feet = zip(
            foot_names(self._env), (self._air_time / self._flights.clamp(min=1)).tolist(), rates.tolist(), strict=True
        )
        return {
            "velocity_error": velocity_error,
            "yaw_rate_error": yaw_rate_error,
            "air_time": (self._air_time.sum() / self._flights.sum().clamp(min=1)).item(),
            "feet": {name: {"air_time": air_time, "steps_per_second": rate} for name, air_time, rate in feet},
        }
