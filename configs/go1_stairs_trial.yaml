# Lay it over a run of go1_stairs.yaml: each robot must climb out of a pit of five 12 cm steps within 20 s.
#   embodichain eval runs/go1 --config configs/go1_stairs_trial.yaml

max_episode_steps: 1000

terrain:
  levels: 1
  tiles: {stairs_up: {step_height: [0, -0.12]}, stairs_down: null, rough: null, obstacles: null}

commands:
  velocity: {forward: [0.6, 0.6], lateral: [0, 0], standing: 0, every: null}

metrics:
  success: {func: "embodichain.lab.gym.terms:off_tile"}
