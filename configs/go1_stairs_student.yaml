# A student of go1_stairs.yaml that has a depth camera, and no height scan:
#   embodichain distill runs/go1 --out runs/go1_depth --config configs/go1_stairs_student.yaml

sensor:
  - uid: eye
    sensor_type: Camera
    width: 24
    height: 16
    far: 2.5
    intrinsics: [13, 13, 12, 8]
    enable_color: false
    enable_mask: false
    extrinsics: {parent: trunk, eye: [0.31, 0, 0.03], target: [0.5, 0, -0.3]}
    noise: {depth: {std: 0.005}}
observed_sensors: [eye]

observations:
  policy:
    history: 3
    terms: {height_scan: null}

train:
  max_steps: 700_000
  mirror: false
  bfloat16: false
  frames: 2
  actor: {inputs: [policy, eye/depth], convolutions: [[8, 4, 2], [16, 3, 2]]}
  distillation: {num_learning_epochs: 1, noise: 0.15}
