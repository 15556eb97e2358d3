"""The vector env: one simulation, stepped under a task's terms."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from tensordict import TensorDict
from torch import Tensor

from embodichain.lab.gym.action_delay import ActionDelay
from embodichain.lab.gym.action_intake import ActionIntake
from embodichain.lab.gym.cfg import TaskCfg
from embodichain.lab.gym.episode_ends import ENDED, FAULTS, FIRST_TIMER, NEWLY_OVER, WAITED, Terminations
from embodichain.lab.gym.events import Events
from embodichain.lab.gym.frames import Frames
from embodichain.lab.gym.observations import Observations
from embodichain.lab.gym.reset_arguments import Seeds, seed_list, selected_envs
from embodichain.lab.gym.reward_sums import Rewards
from embodichain.lab.gym.task_scene import add_history, populate
from embodichain.lab.sim import Robot, SimulationManager, Terrain
from embodichain.lab.sim.sensors import Camera
from embodichain.lab.sim.snapshots import restore_snapshot, take_snapshot
from embodichain.utils.cores import SerialTorch
from embodichain.utils.kernels import Launchers
from embodichain.utils.names import NamedTable, lookup
from embodichain.utils.rng import EnvRandom
from embodichain.utils.tensors import Ids, as_tensor, checked_ids, checked_values, known_ids, values_unchecked

_NO_CHANGE = contextlib.nullcontext()


class TaskEnv(VectorEnv[Any, Any, Any]):
    """B envs of one task. Whatever `reset` and `step` return belongs to the caller.

    Attributes that terms read:
        sim, robot, control_dt, rng: the world, the seconds in one step, and a random stream per env.
        histories, commands: each `ContactHistory`, and each command (B, D), by its name in the config.
        action, last_action: (B, A), as clamped, of this step and of the one before; 0 after a reset.
        terminated, truncated: (B,), this step's flags, set before the rewards are computed.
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
        self.max_episode_steps = cfg.max_episode_steps
        self.metadata = {"autoreset_mode": self._mode, "render_modes": ["rgb_array"]}
        self.render_mode = lookup("render_mode", render_mode, {"rgb_array": render_mode}) if render_mode else None
        self.sim = SimulationManager(cfg.sim)
        self.num_envs, self.device = self.sim.num_envs, self.sim.device
        try:
            with torch.inference_mode(False), SerialTorch():  # In a forked child, torch's threads would crash.
                self._build(self.cfg)
        except BaseException:
            self.sim.close()
            raise
        self._has_started = False
        self.revision = 0
        """Counts the steps, resets and restores that were begun."""

    def _build(self, cfg: TaskCfg) -> None:
        def per_env(dtype: torch.dtype) -> Tensor:
            return torch.zeros(self.num_envs, dtype=dtype, device=self.device)

        self._delay: ActionDelay | None = None
        self._robot = populate(self.sim, cfg, renders=self.render_mode is not None)
        self.substeps = cfg.substeps
        self.control_dt = self.sim.physics_dt * self.substeps
        self.metadata["render_fps"] = round(1 / self.control_dt)
        self._recorder = next(
            (x for x in self.sim.sensors.values() if isinstance(x, Camera) and not x.is_observed), None
        )
        if self.render_mode and self._recorder is None:
            raise ValueError('render_mode needs a camera with visualization_role="record" in the task\'s sensor list')
        self.histories = NamedTable(
            "history", {name: add_history(self.sim, name, x) for name, x in cfg.histories.items()}
        )
        self.commands: NamedTable[Tensor] = NamedTable("command", {})
        self.launchers = Launchers(self.device)
        self.rng = EnvRandom(self.num_envs, self.device)
        self.terminated, self.truncated, self._awaits_reset = (per_env(torch.bool) for _ in range(3))
        self._episode_length = per_env(torch.int64)
        self._intake = ActionIntake(self, ignored=self._awaits_reset)
        self.action, self.last_action = self._intake.action, self._intake.last_action
        self._events = Events(self)
        self._terminations = Terminations(self, self._awaits_reset, self._events.timers.news)
        self._rewards, self._observations = Rewards(self, self._terminations.unpaid), Observations(self)
        sections = self._terminations, self._rewards, self._observations
        self._stateful = [term.stateful for section in sections for term in section.terms if term.stateful is not None]

        self.single_action_space = self._intake.space
        self.single_observation_space = self._observations.space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    @property
    def robot(self) -> Robot:
        """The robot of `cfg.robot`."""
        if self._robot is None:
            raise ValueError("this task has no robot")
        return self._robot

    @property
    def terrain(self) -> Terrain:
        """The terrain of `cfg.terrain`."""
        if (terrain := next((x for x in self.sim.assets.values() if isinstance(x, Terrain)), None)) is None:
            raise ValueError("this task has no terrain")
        return terrain

    def delay_actions(self, longest: float) -> ActionDelay:
        """Get ready to hold the robot's controls back by up to `longest` seconds."""
        if self._delay is not None:
            raise ValueError("this task's actions already have a delay")
        self._delay = ActionDelay(self, longest)
        return self._delay

    @property
    def episode_length_buf(self) -> Tensor:
        """The steps (B,) since each env's reset. Assign to it to spread the envs' time limits."""
        return self._episode_length

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        self._episode_length.copy_(checked_values("episode_length_buf", steps, (self.num_envs,), self._episode_length))

    def reset(self, *, seed: Seeds = None, options: dict[str, Any] | None = None) -> tuple[TensorDict, dict[str, Any]]:
        """Start new episodes: in all envs, or in those of the boolean `options["reset_mask"]`.

        Env i takes `seed + i`, or `seed[i]` of a list, in which None leaves a stream running.
        """
        self._check_open()
        env_ids, seeds = selected_envs(options or {}, self.num_envs, self.device), seed_list(seed, self.num_envs)
        if not self._has_started and len(env_ids) < self.num_envs:
            raise ResetNeeded("the first reset() must cover every env")
        seeded = {env: own for env in env_ids.tolist() if (own := seeds[env]) is not None}
        super().reset(seed=seeds[0])
        self.revision += 1
        with SerialTorch():
            self.rng.seed(list(seeded.values()), list(seeded))
            self.sim.seed(list(seeded.values()), list(seeded))
            self._events.reseed(checked_ids(list(seeded), self.num_envs, self.device))
            self._restart(env_ids)
            self._has_started = True
            return self._observations.observe_only(env_ids), {}

    def step(self, actions: Tensor | np.ndarray) -> tuple[TensorDict, Tensor, Tensor, Tensor, dict[str, Any]]:
        """Take one control step with actions (B, A).

        Terminations, rewards and final observations see the state that the physics reached. Then ended
        envs are reset, commands and events run, and the observation is taken.

        `info["log"]` has each reward term's episode sum (B,), complete where `info["_log"]` is true.
        `info["diverged"]` marks envs that a NaN ended. Under SAME_STEP, `info["final_obs"]` is valid
        where `info["_final_obs"]` is true.
        """
        obs, reward, masks, sums, final = self.step_unpacked(actions)
        terminated, truncated, ended, is_final, diverged = masks.unbind()
        info = {"log": dict(zip(self.cfg.rewards, sums.unbind(), strict=True)), "_log": ended, "diverged": diverged}
        if final is not None:
            info["final_obs"], info["_final_obs"] = final, is_final
        return self._observations.batched(obs), reward, terminated, truncated, info

    def step_unpacked(
        self, actions: Any, sensors: Collection[str] | None = None, lean: bool = False
    ) -> tuple[dict[str, Any], Tensor, Tensor, Tensor, TensorDict | None]:
        """`step`, for an adapter that would only take its results apart again.

        Returns the observation as a dict, the reward, the masks of `Terminations.evaluate`, the reward terms'
        sums (terms, B), and the final observation under SAME_STEP. Of the observed sensors, only `sensors`
        are read. A `lean` step takes no final observation, and gives the sensors' live buffers.
        """
        self._check_started("step()")
        actions = as_tensor(actions, self.device, torch.float32)
        if actions.shape != self.action.shape:
            raise ValueError(f"actions must have shape {tuple(self.action.shape)}, got {tuple(actions.shape)}")
        self.revision += 1
        with SerialTorch(), _NO_CHANGE if self.sim.world.engine == "mujoco" else values_unchecked():
            self._simulate(actions)
            masks, reward = self._terminations.evaluate(), self._rewards.evaluate()
            sums = self._rewards.sums.clone()
            self._events.timers.tick()
            news = self._events.timers.news.numpy(force=True)  # The one wait for a GPU.
            self.sim.handle_faults(news[FAULTS])
            wants_final = self._mode is AutoresetMode.SAME_STEP and not lean
            final = self._follow(news, wants_final, sensors) if np.count_nonzero(news) else None
            if final is None and wants_final:
                final = self._observations.zeros()
            return self._observations.observe(sensors, copy=not lean), reward, masks, sums, final

    def get_state(self, env_ids: Ids = None) -> TensorDict:
        """The simulation's snapshot, with the task's commands, timers, sums, histories, terms and random streams."""
        self._check_started("get_state()")
        return take_snapshot(self.sim, env_ids, self._state_tensors())

    def set_state(self, state: TensorDict, env_ids: Ids = None) -> TensorDict:
        """Restore some envs as `SimulationManager.set_state` does. Returns the observation to go on from."""
        self._check_open()
        if env_ids is not None:
            self._check_started("restoring only some envs")
        self.revision += 1
        restore_snapshot(self.sim, state, env_ids, self._state_tensors())
        self._has_started = True
        return self._observations.latest()

    def render(self) -> Any:
        """The "record" camera's RGB image of each env, as a sequence that draws only those that are read."""
        self._check_open()
        if self._recorder is None:
            raise RuntimeError('render() needs an env that was made with render_mode="rgb_array"')
        return Frames(self._recorder.capture(), self.num_envs)

    def close_extras(self, **kwargs: Any) -> None:
        self.sim.close()

    def _simulate(self, actions: Tensor) -> None:
        self._intake.take(actions)
        if self._delay is not None:
            self._delay.before_step()
        self.sim.advance(self.substeps, self._intake.before_substep)
        if self._delay is not None:
            self._delay.after_step()

    def _follow(self, news: np.ndarray, wants_final: bool, sensors: Collection[str] | None) -> TensorDict | None:
        """Run the curriculum, the resets and the timed events. Returns the final observation, if one was taken."""

        def envs_in(row: int) -> Tensor:
            return known_ids(news[row].nonzero()[0], self.num_envs, self.device)

        happened: Any = news.any(1).tolist()
        restarts = {AutoresetMode.SAME_STEP: ENDED, AutoresetMode.NEXT_STEP: WAITED}.get(self._mode)
        restarted = envs_in(restarts) if restarts and happened[restarts] else None
        final = self._observations.peek(restarted, sensors) if wants_final and restarted is not None else None
        if self._mode is AutoresetMode.NEXT_STEP:  # The next step counts for nothing in an env that waits.
            self._awaits_reset.copy_(self._events.timers.news[ENDED])
        if happened[NEWLY_OVER] and self.cfg.curriculum:
            self._events.run_curriculum(envs_in(NEWLY_OVER))
        if restarted is not None:
            self._restart(restarted)
        for row in range(FIRST_TIMER, len(news)):
            if happened[row]:
                self._events.run_timed(row - FIRST_TIMER, envs_in(row))
        return final

    def _restart(self, env_ids: Tensor) -> None:
        self.sim.reset(env_ids)
        flags = self.terminated, self.truncated, self._awaits_reset, self._terminations.is_over
        for buffer in (self.action, self.last_action, self.episode_length_buf, *flags):
            buffer.index_fill_(0, env_ids, 0)
        self._rewards.reset(env_ids)
        self._observations.begin_episode(env_ids)
        self._events.reset(env_ids)
        for term in self._stateful:
            term.reset(env_ids)
        if self._delay is not None:
            self._delay.reset(env_ids)

    def _state_tensors(self) -> dict[str, Any]:
        holders = self._stateful + [term.stateful for term in self._events.terms if term.stateful is not None]
        terms = {
            f"{index}_{type(holder).__name__}": {
                name: x for name, x in vars(holder).items() if isinstance(x, Tensor) and x.shape[:1] == (self.num_envs,)
            }
            for index, holder in enumerate(holders)
        }
        task = {
            "action": self.action,
            "last_action": self.last_action,
            "age": self._episode_length,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "awaits_reset": self._awaits_reset,
            "is_over": self._terminations.is_over,
            "stream": self.rng.states,
            "timers": self._events.timers.remaining.T,
            "reward_sums": self._rewards.sums.T,
            "commands": dict(self.commands),
            "observations": self._observations.state_tensors(),
            "delay": {"substeps": self._delay.substeps, "history": self._delay.history} if self._delay else {},
            "terms": terms,
        }
        return {"task": task}

    def _check_started(self, call: str) -> None:
        self._check_open()
        if not self._has_started:
            raise ResetNeeded(f"call reset() before {call}")

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("this env is closed")


def task_env_of(envs: Any, mode: AutoresetMode) -> TaskEnv:
    """The `TaskEnv` that `gym.make_vec`, or `gym.make` with `num_envs`, returned. It must reset in `mode`."""
    env = getattr(envs, "task_env", envs)
    if not isinstance(env, TaskEnv):
        raise TypeError(f"expected an embodichain env from gym.make_vec, with no wrapper; got {type(envs).__name__}")
    if env.metadata["autoreset_mode"] is not mode:
        raise ValueError(f'this needs an env from gym.make_vec(..., autoreset_mode="{mode.name.lower()}")')
    return env
