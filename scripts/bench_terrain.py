"""What a large terrain costs: the rough task's step on 10 by 20 tiles of 8 m, beside two small terrains."""

import time
from typing import Any

import gymnasium as gym
import torch

from embodichain.lab.sim.terrain_cfg import BeamsCfg, BoxesCfg, GapCfg, SteppingStonesCfg, TerrainCfg, TileCfg

NUM_ENVS, STEPS = 256, 200
DEFAULT = list(TerrainCfg().tiles.values())
MIXES = {
    "the default kinds": DEFAULT,
    "with boxes, stones, gaps and beams": [*DEFAULT, BoxesCfg(), SteppingStonesCfg(), GapCfg(), BeamsCfg()],
}


def make(kinds: list[TileCfg], levels: int, rows: int) -> Any:
    """The task on `rows` rows that repeat `kinds`, with every env on the hardest level."""
    tiles = {str(row): kinds[row % len(kinds)] for row in range(rows)}
    config: Any = {"terrain": TerrainCfg(tiles=tiles, levels=levels, tile_size=8), "sim": {"num_threads": 1}}
    config["curriculum"] = {"levels": None}
    envs: Any = gym.make_vec("EmbodiChain/QuadrupedRough-v0", num_envs=NUM_ENVS, config=config)
    envs.reset(seed=0)
    envs.terrain.levels[:] = levels - 1
    envs.reset()
    return envs


def main() -> None:
    """Print a row of the manual's table for each mix. The sizes take their steps in turn."""
    print("| tiles | solids | seconds to build | µs for an env's step | on six levels of each | on one tile of each |")
    for name, kinds in MIXES.items():
        smaller, start = [make(kinds, levels, len(kinds)) for levels in (6, 1)], time.process_time()
        large = make(kinds, 10, 20)
        built, spent, rng = time.process_time() - start, [0.0] * 3, torch.Generator().manual_seed(0)
        for _ in range(STEPS):
            actions = 0.3 * torch.randn(NUM_ENVS, 12, generator=rng)
            for index, envs in enumerate((large, *smaller)):
                start = time.process_time()
                envs.step(actions)
                spent[index] += (time.process_time() - start) * 1e6 / (STEPS * NUM_ENVS)
        solids = len(large.sim.world.scene.solid_geoms())
        print(f"| {name} | {solids:,} | {built:.1f} | {' | '.join(f'{x:.0f}' for x in spent)} |")


if __name__ == "__main__":
    main()
