"""The vector env: one simulation, stepped under a task's terms."""

import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym import task_state
from embodichain.lab.gym.cfg import TaskCfg
from embodichain.lab.gym.live_config import ConfigWatch, Path, cannot_change, set_value_at
from embodichain.lab.gym.managers.actions import ActionManager
from embodichain.lab.gym.managers.commands import CommandManager
from embodichain.lab.gym.managers.events import EventManager
from embodichain.lab.gym.managers.metrics import MetricManager
from embodichain.lab.gym.managers.observations import ObservationManager
from embodichain.lab.gym.managers.rewards import RewardManager
from embodichain.lab.gym.managers.term import Term, config_path
from embodichain.lab.gym.managers.terminations import Ends, TerminationManager
from embodichain.lab.gym.managers.timers import Timers
from embodichain.lab.gym.task_scene import add_history, populate, substeps_of
from embodichain.lab.sim import Articulation, Robot, SimulationManager, Terrain
from embodichain.lab.sim.assets import Asset
from embodichain.lab.sim.physics.kernel_threads import KernelThreads
from embodichain.lab.sim.sensors import Camera
from embodichain.lab.sim.snapshots import restore_snapshot, take_snapshot
from embodichain.utils.cores import SerialTorch
from embodichain.utils.kernels import spread_over
from embodichain.utils.memory import on_host
from embodichain.utils.names import NamedTable, Patterns, as_list, lookup, unknown
from embodichain.utils.rng import EnvRandom
from embodichain.utils.tensors import (
    Ids,
    Index,
    all_ids,
    as_index,
    as_tensor,
    checked_values,
    known_ids,
    listed_ids,
    values_unchecked,
    without_autograd,
)

Seeds = int | Sequence[int | None] | None


class _Due(NamedTuple):
    """The ids of the envs in which something is to be done after a step; None where there are none."""

    curriculum: Tensor | None
    reset: Tensor | None
    timers: dict[Path, Tensor]


class TaskEnv(VectorEnv[Any, Any, Any]):
    """B envs of one task. Whatever `reset` and `step` return belongs to the caller.

    Attributes:
        cfg: The task. A change of a weight, `params`, a noise, a scale, an `every` or a command's range counts
            from the next step. Any other change makes that step raise.
        sim: The `SimulationManager`.
        control_dt: The seconds in one step, which has `substeps` substeps.
        rng: A random stream for each env.
        histories: Each `ContactHistory` by its name in the config.
        commands: Each command (B, D) by its name in the config.
        action: (B, A), this step's action as clamped; 0 after a reset.
        last_action: (B, A), that of the step before.
        terminated: (B,), this step's flags, which are set before the rewards are computed.
        truncated: (B,), likewise.
        step_count: The steps taken so far, which no reset clears. A curriculum can go by it.
        is_trial: Whether a policy is being scored or shown, and not trained. A command may then start otherwise.
        observation_layout: For each group, each term's columns as a slice. With a history they are the latest step's.
    """

    def __init__(
        self,
        cfg: TaskCfg,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
    ) -> None:
        cfg.validate()
        self.cfg = cfg.copy()
        modes = {name: mode for mode in AutoresetMode for name in (mode.name, mode.name.lower(), mode.value)}
        self._mode = lookup("autoreset_mode", str(getattr(autoreset_mode, "value", autoreset_mode)), modes)
        self.metadata = {"autoreset_mode": self._mode, "render_modes": ["rgb_array"]}
        self.render_mode = lookup("render_mode", render_mode, {"rgb_array": render_mode}) if render_mode else None
        self.sim = SimulationManager(cfg.sim)
        self.num_envs, self.device = self.sim.num_envs, self.sim.device
        self._kernel_threads = KernelThreads(self.sim.world.threads)
        self._has_started, self.step_count, self.is_trial = False, 0, False
        self.revision = 0
        """Counts the steps, resets and restores that were begun."""
        try:
            with torch.inference_mode(False), self._own_settings():
                self._build_scene(self.cfg)
                self._build_managers()
        except BaseException:
            self.close_extras()
            raise
        self._config_watch = ConfigWatch(self.cfg)

    def step(
        self, actions: Tensor | np.ndarray, *, sensors: Collection[str] | None = None, final_obs: bool = True
    ) -> tuple[TensorDict, Tensor, Tensor, Tensor, dict[str, Any]]:
        """Take one control step with actions (B, A).

        Terminations, rewards, metrics and final observations see the state that the physics reached. Then
        ended envs are reset, timed commands and events run, and the observation is taken.

        Args:
            actions: They are clamped to the action space.
            sensors: The uids of the observed sensors to read. None is all of them.
            final_obs: False saves the work of the final observation, for a caller who does not use it.

        Returns:
            The observation, the reward, `terminated`, `truncated` and `info`, each with a row per env.
            `info["log"]` has each reward term's sum over the episode, which is complete where `info["_log"]`.
            `info["terminations"]` has each termination's flag and `info["metrics"]` each metric.
            `info["diverged"]` marks the envs that a NaN ended. Under SAME_STEP, `info["final_obs"]` is valid
            where `info["_final_obs"]`.
        """
        self._check_started("step()")
        actions = as_tensor(actions, self.device, torch.float32)
        if actions.shape != self.action.shape:
            raise ValueError(f"actions must have shape {tuple(self.action.shape)}, got {tuple(actions.shape)}")
        checks = nullcontext() if self.sim.world.engine == "mujoco" else values_unchecked()
        with self._own_settings(), checks, without_autograd():
            self._follow_config()
            self.revision += 1
            self.step_count += 1
            self._episode_length += 1
            waiting = self._awaits_reset  # Under NEXT_STEP, this step counts for nothing in an env that has ended.

            before_substep = self.action_manager.apply(actions, ignored=waiting)
            self.sim.advance(self.substeps, before_substep)

            ends, terminations = self.termination_manager.evaluate(waiting)
            reward, episode_sums = self.reward_manager.evaluate(ends.is_void, waiting)
            info = {
                "log": episode_sums,
                "_log": ends.ended,
                "terminations": terminations,
                "metrics": self.metric_manager.evaluate(),
                "diverged": ends.diverged,
            }
            self.command_manager.update()
            due = self._find_due(ends, waiting)

            if self._mode is AutoresetMode.SAME_STEP and final_obs:
                observations = self.observation_manager
                info["final_obs"] = (
                    observations.zeros() if due.reset is None else observations.final(due.reset, sensors)
                )
                info["_final_obs"] = ends.ended.clone()
            if due.curriculum is not None:
                self.event_manager.run_curriculum(due.curriculum)
            if due.reset is not None:
                self._reset_envs(due.reset)
            for (section, name), env_ids in due.timers.items():
                if section == "commands":
                    self.command_manager.resample(name, env_ids)
                else:
                    self.event_manager.events[name].call(env_ids)

            return self.observation_manager.observe(sensors), reward, ends.terminated, ends.truncated, info

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Start new episodes: in all envs, or in those of the boolean `options["reset_mask"]`.

        Env i takes `seed + i`, or `seed[i]` of a list, in which None leaves a stream running.
        """
        self._check_open()
        env_ids, seeds = _selected_envs(options or {}, self.num_envs, self.device), seed_list(seed, self.num_envs)
        if not self._has_started and len(env_ids) < self.num_envs:
            raise ResetNeeded("the first reset() must cover every env")
        seeded = {env: own for env in env_ids.tolist() if (own := seeds[env]) is not None}
        with self._own_settings():
            self._follow_config()
            super().reset(seed=seeds[0])
            self.revision += 1
            self.rng.seed(list(seeded.values()), list(seeded))
            self.sim.seed(list(seeded.values()), list(seeded))
            for manager in (self.event_manager, self.command_manager):
                manager.reseed(listed_ids(list(seeded), self.num_envs, self.device))
            self._reset_envs(env_ids)
            self._has_started = True
            return self.observation_manager.observe_only(env_ids), {}

    @property
    def robot(self) -> Robot:
        """The robot of `cfg.robot`."""
        if self.closed or self._robot is None:
            self._check_open()
            raise ValueError("this task has no robot")
        return self._robot

    @property
    def terrain(self) -> Terrain:
        """The terrain of `cfg.terrain`."""
        if (terrain := next((x for x in self.sim.assets.values() if isinstance(x, Terrain)), None)) is None:
            raise ValueError("this task has no terrain")
        return terrain

    def asset(self, uid: str | None = None) -> Asset:
        """The robot, articulation or rigid object of that uid. None is the robot of `cfg.robot`."""
        return self.robot if uid is None else lookup("asset", uid, self.sim.assets)

    def articulation(self, uid: str | None = None) -> Articulation:
        """`asset`, for a caller who needs joints."""
        return self.robot if uid is None else self.sim.get_articulation(uid)

    def joint_ids(self, joints: Patterns = ".*", asset: str | None = None) -> Index:
        """An index of the joints that regular expressions match. It is cached, so a term can ask at every step."""
        key = asset, *as_list(joints)
        if key not in self._joint_ids:
            self._joint_ids[key] = as_index(self.articulation(asset).find_joints(joints), self.device)
        return self._joint_ids[key]

    @property
    def episode_length_buf(self) -> Tensor:
        """The steps (B,) since each env's reset. Assign to it to spread the envs' time limits."""
        return self._episode_length

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self._episode_length.copy_(checked_values("episode_length_buf", steps, (self.num_envs,), self._episode_length))

    @property
    def max_episode_steps(self) -> int | None:
        """The time limit, which is `cfg.max_episode_steps`."""
        return self.cfg.max_episode_steps

    @max_episode_steps.setter
    def max_episode_steps(self, steps: int | None) -> None:
        self.cfg.max_episode_steps = steps

    def all_terms(self) -> list[Term]:
        """The terms of every section of the config."""
        return [*self._step_terms(), *self.event_manager.terms]

    def get_state(self, env_ids: Ids = None) -> TensorDict:
        """The simulation's snapshot, with the task's commands, timers, sums, histories, terms and random streams."""
        self._check_started("get_state()")
        with self._own_settings():
            self._follow_config()
            return take_snapshot(self.sim, env_ids, {"task": self._state_tensors()}, self.substeps)

    def set_state(self, state: TensorDict, env_ids: Ids = None) -> TensorDict:
        """Restore some envs as `SimulationManager.set_state` does. Returns the observation to go on from."""
        self._check_open()
        if env_ids is not None:
            self._check_started("restoring only some envs")
        with self._own_settings():
            self._follow_config()
            self.revision += 1
            live = self._state_tensors()
            state = task_state.upgraded_snapshot(self, state, live)
            restore_snapshot(self.sim, state, env_ids, {"task": live}, self.substeps)
            self._has_started = True
            return self.observation_manager.latest()

    def get_curriculum_state(self) -> dict[str, Any]:
        """What outlasts an episode, as tensors and plain data: levels, terms' attributes, and changes to `cfg`."""
        return {
            "num_envs": self.num_envs,
            "step_count": self.step_count,
            "config": self._config_watch.changed_values(self.cfg),
            "attributes": task_state.saved_attributes(self),
        }

    def load_curriculum_state(self, state: Mapping[str, Any]) -> TensorDict:
        """Go on from `get_curriculum_state` of this task, with any number of envs. Call it after a seeded `reset`.

        Every env starts a new episode. Returns the observation.
        """
        self._check_started("load_curriculum_state()")
        self.step_count = state["step_count"]
        for path, value in state["config"]:
            set_value_at(self.cfg, path, value)
        task_state.load_attributes(self, state["attributes"], state["num_envs"])
        return self.reset()[0]

    def render(self) -> Any:
        """The "record" camera's RGB image of each env, as a sequence that draws only those that are read."""
        self._check_open()
        if self._record_camera is None:
            raise RuntimeError('render() needs an env that was made with render_mode="rgb_array"')
        with self._own_settings():
            return Frames(self._record_camera.capture(), self.num_envs)

    def close_extras(self, **kwargs: Any) -> None:
        self._kernel_threads.close()
        self.sim.close()
        # The managers refer back to the env, and would hold their memory until a full garbage collection.
        parts = "_manager", "_timers", "_with_state", "_robot", "_record_camera", "histories"
        for name in [name for name in vars(self) if name.endswith(parts)]:
            delattr(self, name)

    def _build_scene(self, cfg: TaskCfg) -> None:
        _prefer_own_servos(cfg)
        self._robot = populate(self.sim, cfg, renders=self.render_mode is not None)
        self.substeps = substeps_of(self.sim, cfg)
        self.control_dt = self.sim.physics_dt * self.substeps
        self.metadata["render_fps"] = round(1 / self.control_dt)
        cameras = [x for x in self.sim.sensors.values() if isinstance(x, Camera) and not x.is_observed]
        if self.render_mode and not cameras:
            raise ValueError('render_mode needs a camera with visualization_role="record" in the task\'s sensor list')
        self._record_camera = cameras[0] if cameras else None
        self.histories = NamedTable(
            "history", {name: add_history(self.sim, name, x) for name, x in cfg.histories.items()}
        )

    def _build_managers(self) -> None:
        self.rng = EnvRandom(self.num_envs, self.device)
        self.commands: NamedTable[Tensor] = NamedTable("command", {})
        self._joint_ids: dict[object, Index] = {}
        self._episode_length = torch.zeros(self.num_envs, dtype=torch.int64, device=self.device)
        self._awaits_reset = torch.zeros(self.num_envs, dtype=torch.bool, device=self.device)
        end_masks = self._awaits_reset.new_zeros(len(Ends._fields), self.num_envs)
        self.terminated, self.truncated = Ends(*end_masks).terminated, Ends(*end_masks).truncated
        self.action_manager = ActionManager(self)
        self.action, self.last_action = self.action_manager.action, self.action_manager.last_action
        self.command_manager = CommandManager(self)
        self.event_manager = EventManager(self)
        self._timers = Timers(self)
        self.termination_manager = TerminationManager(self, end_masks)
        self.reward_manager = RewardManager(self)
        self.metric_manager = MetricManager(self)
        self.observation_manager = ObservationManager(self)
        self.observation_layout = self.observation_manager.layout
        self._step_terms_with_state = [term for term in self._step_terms() if term.has_state]

        self.single_action_space = self.action_manager.space
        self.single_observation_space = self.observation_manager.space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    @contextmanager
    def _own_settings(self) -> Iterator[None]:
        """Torch runs on one thread and at full precision, whatever the caller has set. Kernels get the other cores."""
        with SerialTorch(), spread_over(self._kernel_threads):
            yield

    def _find_due(self, ends: Ends, waiting: Tensor) -> _Due:
        """Count the step on the timers, and learn where there is work to do. This is the step's one wait for a GPU."""
        timers_due = self._timers.tick(is_paused=ends.is_idle)
        to_reset = ends.ended if self._mode is AutoresetMode.SAME_STEP else waiting
        flags = on_host([self.sim.world.faults, ends.newly_ended, to_reset, *timers_due])
        faults, newly_ended_rows, reset_rows, *timer_rows = flags
        self.sim.handle_faults(faults)

        def envs_in(mask: np.ndarray) -> Tensor | None:
            return known_ids(ids, self.num_envs, self.device) if len(ids := mask.nonzero()[0]) else None

        timers = {path: envs_in(rows) for path, rows in zip(self._timers.periods, timer_rows, strict=True)}
        due = _Due(
            envs_in(newly_ended_rows) if self.cfg.curriculum else None,
            envs_in(reset_rows),
            {path: env_ids for path, env_ids in timers.items() if env_ids is not None},
        )
        if self._mode is AutoresetMode.NEXT_STEP:
            self._awaits_reset.copy_(ends.ended)
        return due

    def _reset_envs(self, env_ids: Tensor) -> None:
        self.sim.reset(env_ids)
        for buffer in (self.action, self.last_action, self._episode_length, self._awaits_reset):
            buffer.index_fill_(0, env_ids, 0)
        self.termination_manager.reset(env_ids)
        self.reward_manager.reset(env_ids)
        self.observation_manager.reset(env_ids)
        self.event_manager.reset(env_ids)
        self.command_manager.reset(env_ids)
        self._timers.restart(env_ids)
        self.action_manager.reset(env_ids)
        for term in self._step_terms_with_state:
            term.func.reset(env_ids)

    def _step_terms(self) -> list[Term]:
        """The terms that run at every step."""
        managers: Any = self.termination_manager, self.reward_manager, self.metric_manager, self.observation_manager
        return [term for manager in managers for term in manager.terms.values()]

    def _follow_config(self) -> None:
        """Put into effect what has changed in `cfg`, or raise."""
        for change in self._config_watch.changes(self.cfg):
            managers: dict[str, Any] = {
                "commands": self.command_manager,
                "observations": self.observation_manager,
                "rewards": self.reward_manager,
                "terminations": self.termination_manager,
                "metrics": self.metric_manager,
                "events": self.event_manager,
                "curriculum": self.event_manager,
            }
            match change:
                case ("max_episode_steps",):
                    pass
                case ("sensor", index, "noise", key, _) if (sensor := self.cfg.sensor[index]).uid in self.sim.sensors:
                    with config_path(*map(str, change)):
                        self.sim.get_sensor(str(sensor.uid)).noise_model.set_noise(key, sensor.noise[key])
                case (section, _, *fields) if section in managers:
                    with torch.inference_mode(False):
                        managers[section].follow(change)
                    if fields == ["every"]:
                        self._timers.follow()
                case _:
                    raise cannot_change(change)

    def _state_tensors(self) -> dict[str, Any]:
        delay = self.action_manager.delay
        return {
            "action": self.action,
            "last_action": self.last_action,
            "age": self._episode_length,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "awaits_reset": self._awaits_reset,
            "is_over": self.termination_manager.is_over,
            "stream": self.rng.states,
            "timers": self._timers.remaining.T,
            "reward_sums": self.reward_manager.sums.T,
            "commands": dict(self.commands),
            "observations": self.observation_manager.state_tensors(),
            "delay": {"substeps": delay.substeps, "queue": delay.queue} if delay else {},
            "holders": task_state.term_tensors(self),
        }

    def _check_started(self, call: str) -> None:
        self._check_open()
        if not self._has_started:
            raise ResetNeeded(f"call reset() before {call}")

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("this env is closed")


class Frames(Sequence[np.ndarray]):
    """An RGB image (H, W, 3) per env, of the moment of the `render()` call. Each is drawn when it is first read."""

    def __init__(self, draw: Callable[[int], np.ndarray], num_envs: int) -> None:
        self._draw, self._envs = functools.cache(draw), range(num_envs)

    def __len__(self) -> int:
        return len(self._envs)

    def __getitem__(self, index: Any) -> Any:
        envs = self._envs[index]
        return [self._draw(env) for env in envs] if isinstance(envs, range) else self._draw(envs)


def task_env_of(envs: Any, mode: AutoresetMode) -> TaskEnv:
    """The `TaskEnv` that `gym.make_vec`, or `gym.make` with `num_envs`, returned. It must reset in `mode`."""
    env = getattr(envs, "task_env", envs)
    if not isinstance(env, TaskEnv):
        raise TypeError(f"expected an embodichain env from gym.make_vec, with no wrapper; got {type(envs).__name__}")
    if env.metadata["autoreset_mode"] is not mode:
        raise ValueError(f'this needs an env from gym.make_vec(..., autoreset_mode="{mode.name.lower()}")')
    return env


def _prefer_own_servos(cfg: TaskCfg) -> None:
    """Take the task's `fallback_drives` off a robot whose file has position servos of its own."""
    fallback, drives = cfg.fallback_drives, cfg.robot and cfg.robot.joint_drive_props
    if not (cfg.robot and fallback and drives) or _gains(drives) != _gains(fallback):
        return
    with SimulationManager() as probe, warnings.catch_warnings(action="ignore"), config_path("robot"):
        kinds = set(probe.add_robot(cfg.robot.replace(joint_drive_props=None)).control_types)
    if kinds == {"position"}:
        rest = drives.replace(stiffness=None, damping=None)
        cfg.robot.joint_drive_props = None if rest == type(drives)() else rest


def _gains(drives: Any) -> tuple[Any, ...]:
    return drives.drive_type, drives.stiffness, drives.damping


def _selected_envs(options: Mapping[str, Any], num_envs: int, device: torch.device) -> Tensor:
    """The ids of the envs in `options["reset_mask"]`, or of all."""
    for key in options.keys() - {"reset_mask"}:
        raise ValueError(unknown("reset option", key, ["reset_mask"]))
    if "reset_mask" not in options:
        return all_ids(num_envs, device)
    mask = as_tensor(options["reset_mask"], device)
    if mask.dtype != torch.bool:
        raise ValueError(f"reset_mask must be boolean, got {mask.dtype}")
    return listed_ids(mask, num_envs, device, "reset_mask")


def seed_list(seed: Seeds, num_envs: int) -> list[int | None]:
    """A seed, or None, for each env."""
    given: Any = seed.tolist() if isinstance(seed, np.ndarray | np.integer | Tensor) else seed
    if given is None or isinstance(given, int):
        given = [None] * num_envs if given is None else range(given, given + num_envs)
    is_list = isinstance(given, Sequence) and len(given) == num_envs
    if not is_list or not all(x is None or (isinstance(x, int | np.integer) and x >= 0) for x in given):
        raise ValueError(f"seed must be a whole number from 0 up, or a list of {num_envs} of them; got {seed!r:.80}")
    return [None if x is None else int(x) for x in given]
