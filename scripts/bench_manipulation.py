"""Times variants, tactile pads and the recorder, each against the same step without it.

python scripts/bench_manipulation.py [--only variants|tactile|recorder] [--meshes FILE ...]
"""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import trimesh
import tyro
from embodichain.configs import FOLDER
from embodichain.envs import peg_insert, pick_place

from embodichain.bench.steps import Round, median_ratio, running, stepper, take_turns, timed
from embodichain.data import RecordEpisodes
from embodichain.lab.gym import TaskCfg, TaskEnv
from embodichain.lab.gym.task_files import load_task

PICK_PLACE, BLIND = "EmbodiChain/PickPlace-v0", {"observed_sensors": []}
VARIANTS, EPISODE_STEPS = 50, 50


def under_expert(cfg: TaskCfg, num_envs: int, expert, steps: int = 5) -> tuple[TaskEnv, Round]:
    """Envs at every stage of their episodes, and a round of steps that leaves the expert's own time out."""
    envs = running(cfg, num_envs, warm_up=num_envs)

    def run(steps: int = steps) -> float:
        return steps * num_envs / sum(timed(envs.step, expert(envs)) for _ in range(steps))

    run(envs.max_episode_steps)
    return envs, run


def frames_of(envs: TaskEnv) -> Round:
    """A round that draws both cameras after a step."""

    def run() -> float:
        envs.step(pick_place.scripted_action(envs))
        return envs.num_envs / timed(lambda: [envs.sim.get_sensor(uid).get_data() for uid in ("wrist", "front")])

    return run


def variants(meshes: tuple[Path, ...], num_envs: int, seconds: float) -> None:
    """Each kind has one shape, against 50 that are stretched by up to a tenth. Every reset draws a variant."""
    stretches = np.random.default_rng(0).uniform(0.9, 1.1, (VARIANTS, 3))
    stretches[0] = 1
    kinds = {"boxes": [{"shape_type": "Cube", "size": tuple(0.04 * own)} for own in stretches]}
    for path in meshes:
        size = np.ptp(trimesh.load_mesh(path).vertices, axis=0).max()
        kinds[f"{path.parent.name}/{path.name}"] = [
            {"shape_type": "Mesh", "fpath": path, "scale": tuple(0.05 / size * own)} for own in stretches
        ]
    print(f"| {VARIANTS} variants of | hulls | step, against one | frame, against one |\n|{' --- |' * 4}")
    for name, shapes in kinds.items():
        objects = [{"object": {"shape": own, "scale_range": (1, 1)}} for own in (shapes[:1], shapes)]
        configs = [load_task(PICK_PLACE, BLIND, {"rigid_object": own}) for own in objects]
        both, steps = zip(*(under_expert(cfg, num_envs, pick_place.scripted_action) for cfg in configs), strict=True)
        ratios = [median_ratio(*take_turns(list(own), seconds)) for own in (steps, map(frames_of, both))]
        hulls = both[1].sim.physics_model.body("object/body").geomnum[0]
        print(f"| {name} | {hulls} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)
        for envs in both:
            envs.close()


def tactile(num_envs: int, seconds: float) -> None:
    """Both rollouts are the same, with the peg in the fingers for most of each episode."""
    bare = {"observations": {group: {"terms": {"pads": None}} for group in ("policy", "critic")}}
    configs = [
        load_task("EmbodiChain/PegInsert-v0", bare, {"observed_sensors": x}) for x in ([], list(peg_insert.PADS))
    ]
    rates = take_turns([under_expert(cfg, num_envs, peg_insert.scripted_action)[1] for cfg in configs], seconds)
    print(f"Two 16x16 pads add {median_ratio(*rates) - 1:.1%} to a step of {median(rates[0]):,.0f} env steps/s\n")


def recorder(name: str, cfg: TaskCfg, num_envs: int, seconds: float) -> None:
    """Under random actions, until the episodes are on the disk."""
    envs = running(cfg.replace(max_episode_steps=EPISODE_STEPS), num_envs, "next_step", num_envs)

    def plain() -> float:
        envs.reset(seed=0)
        return stepper(envs, EPISODE_STEPS)()

    def recorded() -> float:
        with tempfile.TemporaryDirectory() as folder:
            (wrapped := RecordEpisodes(envs, folder)).reset(seed=0)
            elapsed = EPISODE_STEPS * num_envs / stepper(envs, EPISODE_STEPS, wrapped.step)() + timed(wrapped.save)
            assert wrapped.finished >= num_envs
            wrapped.reset()
        return EPISODE_STEPS * num_envs / elapsed

    base, rates = take_turns([plain, recorded], seconds)
    print(f"| {name} | {num_envs:,} | {median(base):,.0f} | {median_ratio(rates, base):.0%} |", flush=True)
    envs.close()


def main(
    only: str = "", meshes: tuple[Path, ...] = (FOLDER / "objects/bowl.obj",), num_envs: int = 256, seconds: float = 5.0
) -> None:
    """Print Markdown tables. `meshes` are scaled to 5 cm."""
    if only in "variants":
        variants(meshes, num_envs, seconds)
    if only in "tactile":
        tactile(num_envs, 2 * seconds)
    if only in "recorder":
        tasks = {
            "QuadrupedVelocity": load_task("EmbodiChain/QuadrupedVelocity-v0"),
            "QuadrupedRough": load_task("EmbodiChain/QuadrupedRough-v0"),
            "PickPlace without cameras": load_task(PICK_PLACE, BLIND, {"sensor": {"wrist": None, "front": None}}),
            "PickPlace": load_task(PICK_PLACE),
            "ArmLift": load_task("EmbodiChain/ArmLift-v0"),
            "CartpoleCamera": load_task("EmbodiChain/CartpoleCamera-v0"),
        }
        print(f"| task | envs | env steps/s | recorder's share of that |\n|{' --- |' * 4}")
        for name, cfg in tasks.items():
            for size in (num_envs,) if cfg.observed_sensors else (num_envs, 4 * num_envs):
                recorder(name, cfg, size, seconds)


if __name__ == "__main__":
    tyro.cli(main)
