"""Configs of the simulation and its assets."""

from typing import Annotated, Any, Literal

from mujoco import MjSpec
from pydantic import AfterValidator, BeforeValidator, Field

from embodichain.lab.sim.shapes import ShapeCfg
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import Count, FilePath, Fraction, NonNegative, Positive, Transform, Vec3, ordered

_EngineCount = Annotated[int, Field(gt=0, lt=2**31)]
_Scale = Annotated[float, Field(ge=0.25, le=4)]
PerJoint = NonNegative | dict[str, NonNegative] | None

LONGEST_DT = 0.005
"""The time step of a scene whose files need no shorter one."""


@configclass
class SimulationManagerCfg(Config):
    """The batch, the ground and the solver. An option left at None comes from a robot's file, or is ours."""

    num_envs: Count = 1
    physics_dt: Positive | None = None
    """None is 5 ms, or the shorter time step that a file needs. `sim.physics_dt` has the one in use."""
    device: Annotated[str, BeforeValidator(str)] = "cpu"
    backend: Literal["auto", "mujoco", "warp", "mjx"] = "auto"
    num_threads: Annotated[int, Field(gt=0, le=1024)] | None = None
    """None uses every core that the process may use."""
    gravity: Vec3 | None = None
    ground: bool = True
    ground_friction: NonNegative | None = None
    """None takes the friction of whatever touches the ground."""
    contact_preset: Literal["firm", "fast"] = "firm"
    """What is left open about contacts. "firm" keeps grasps from creeping and objects from passing through tables.
    "fast" is MuJoCo's own default, which is cheaper and serves legged robots."""
    contact_softness: Positive | None = None
    """The time constant in seconds of all contacts, but for those of objects that set their own."""
    contact_bounce: Fraction | None = None
    """The share of its speed that a body keeps in a rebound, but for objects that set their own."""
    density: NonNegative | None = None
    """Of the fluid around every asset, in kg/m^3. None keeps a file's fluid to that file's bodies."""
    viscosity: NonNegative | None = None
    """Of that fluid, in Pa s."""
    integrator: Literal["implicitfast", "implicit", "euler", "discrete"] | None = None
    solver: Literal["newton", "cg", "pgs"] | None = None
    iterations: _EngineCount | None = None
    ls_iterations: _EngineCount | None = None
    noslip_iterations: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    tolerance: NonNegative | None = None
    cone: Literal["pyramidal", "elliptic"] | None = None
    impratio: Positive | None = None
    solver_memory_mb: Positive = 64
    """On "mujoco", each thread's room for contacts and constraints."""
    max_contacts: _EngineCount | None = None
    """On "warp", the room for contacts per env, in a pool that all share. None works it out from the scene."""
    max_constraints: _EngineCount | None = None
    """On "warp", the room for constraint rows in each env; a contact takes four. None works it out."""


@configclass(kw_only=True)
class EntityCfg(Config):
    """A name and an initial pose in the arena frame."""

    uid: str | None = None
    """None lets the manager choose one."""
    init_pos: Any = (0.0, 0.0, 0.0)
    init_rot: Any = (0.0, 0.0, 0.0)
    """Roll, pitch and yaw in degrees, about fixed axes."""
    init_local_pose: Transform | None = None
    """A 4x4 transform that overrides `init_pos` and `init_rot`."""


@configclass(kw_only=True)
class RigidObjectCfg(EntityCfg):
    """One body. Physics moves a dynamic one. You move a kinematic one, which carries what lies on it."""

    init_pos: Vec3 = (0.0, 0.0, 0.0)
    init_rot: Vec3 = (0.0, 0.0, 0.0)
    shape: ShapeCfg | Annotated[list[ShapeCfg], Field(min_length=1)] = MISSING
    """A list, or a `MeshCfg` of a folder, gives variants, of which each env has one."""
    scale_range: Annotated[tuple[_Scale, _Scale], AfterValidator(ordered)] = (1.0, 1.0)
    """What `set_scale` can do to a mesh, and what the event `randomize_shape` draws from."""
    mass: Positive = 1.0
    """Of every variant, at every scale."""
    friction: NonNegative | None = None
    """None is 1 for a dynamic object; the others then take the friction of what touches them."""
    softness: Positive | None = None
    """The time constant in seconds of its contacts. None, and the least, is two substeps."""
    bounce: Fraction | None = None
    """The share of its speed that it, or what hits it, keeps in a rebound."""
    rgba: tuple[Fraction, Fraction, Fraction, Fraction] | None = None
    texture: FilePath | None = None
    """A PNG file."""
    body_type: Literal["dynamic", "kinematic", "static"] = "dynamic"


@configclass(kw_only=True)
class ActuatorNetworkCfg(Config):
    """An ONNX network that gives a joint's effort in every substep, in place of its drive's PD law.

    A row of its input has the joint's errors (target less position) at each time of `history`, and then its velocities.
    """

    fpath: FilePath = MISSING
    history: Annotated[list[Annotated[int, Field(ge=0, le=1000)]], Field(min_length=1)] = [0, 1, 2]
    """How many substeps ago each input was."""
    error_scale: float = 1.0
    velocity_scale: float = 1.0
    effort_scale: float = 1.0


@configclass
class JointDrivePropertiesCfg(Config):
    """Drives that replace a file's actuators. A value is one number, or a number per regular expression.

    A position drive applies `stiffness * (control - qpos) - damping * qvel`, a velocity drive
    `damping * (control - qvel)`, and an effort drive `control`.
    """

    stiffness: PerJoint = None
    damping: PerJoint = None
    max_effort: Positive | dict[str, Positive] | None = None
    """None keeps the limit of the file's joint or actuator."""
    max_velocity: PerJoint = None
    """The speed that a drive takes its joint to at most. None keeps a URDF's limit, and 0 is no limit."""
    armature: PerJoint = None
    """None keeps the file's. Where that is 0, a link that is too light for a saturated drive gets just enough."""
    drive_type: Literal["position", "velocity", "effort"] = "position"
    no_load_speed: Positive | dict[str, Positive] | None = None
    """It makes a DC motor of the drive, whose effort falls in a line from `stall_effort` at rest to 0 at this speed."""
    stall_effort: Positive | dict[str, Positive] | None = None
    """None is the drive's effort limit, which also caps the curve."""
    networks: dict[str, ActuatorNetworkCfg] = {}
    """By a regular expression of their joints."""
    passive_damping: PerJoint = None
    """The joint's own, which is no part of the drive's effort. None keeps the file's."""
    friction: PerJoint = None
    """The joint's dry friction, in N m or N. None keeps the file's."""


@configclass(kw_only=True)
class SiteCfg(Config):
    """A named frame on a link."""

    link: str = MISSING
    pos: Vec3 = (0.0, 0.0, 0.0)
    rot: Vec3 = (0.0, 0.0, 0.0)
    """Roll, pitch and yaw in degrees, about the link's axes."""


@configclass(kw_only=True)
class AttachmentCfg(Config):
    """Another file, such as a gripper, with its root welded to a link or a site."""

    fpath: FilePath | MjSpec = MISSING
    parent: str = MISSING
    pos: Vec3 = (0.0, 0.0, 0.0)
    """Of the file's origin, in the parent's frame."""
    rot: Vec3 = (0.0, 0.0, 0.0)
    """Roll, pitch and yaw in degrees, about the parent's axes."""


@configclass(kw_only=True)
class ArticulationCfg(EntityCfg):
    """A robot and the scene around it, from an MJCF or URDF file, an `MjSpec` or "menagerie:name".

    None keeps what the file has. `init_pos` and `init_rot` place the robot's root, and carry the rest along.
    """

    init_pos: Vec3 | None = None
    init_rot: Vec3 | None = None
    fpath: FilePath | MjSpec = MISSING
    fixed_base: bool | None = None
    init_qpos: list[float] | dict[str, float] | None = None
    """A position for each joint, or for those that regular expressions match."""
    joint_drive_props: JointDrivePropertiesCfg | None = None
    gravity_compensation: bool = False
    """Have the drives carry the robot's weight, within their effort limits, as an industrial arm's controller does."""
    self_collision: bool = True
    """False keeps the robot's links from colliding with each other, which is faster."""
    attachments: dict[str, AttachmentCfg] = {}
    """By a name, which goes before the names of their links, joints and controls: "name/link"."""
    sites: dict[str, SiteCfg] = {}
    """Sites to add, by name."""
    locked_joints: str | list[str] = []
    """Names or regular expressions of joints to weld at their starting positions."""
    mesh_collision: Literal["concave", "parts", "hull"] = "parts"
    """For a URDF's collision meshes, as `MeshCfg.collision`."""
    gltf_up: Literal["y", "z"] = "y"
    """As `MeshCfg.gltf_up`."""


@configclass(kw_only=True)
class RobotCfg(ArticulationCfg):
    """An articulation that a policy controls."""


@configclass(kw_only=True)
class LightCfg(EntityCfg):
    """A light that is fixed to the world. The first light in a scene takes the place of the default sun."""

    init_pos: Vec3 = (0.0, 0.0, 3.0)
    init_rot: Vec3 = (0.0, 0.0, 0.0)
    light_type: Literal["point", "spot", "directional"] = "point"
    color: tuple[Fraction, Fraction, Fraction] = (1.0, 1.0, 1.0)
    intensity: NonNegative = 0.7
    """At 1, a white surface that faces the light shows `color`, at any distance."""
    direction: Vec3 = (0.0, 0.0, -1.0)
    """Where a spot or a directional light shines, before `init_rot` turns it."""
    cutoff: Annotated[float, Field(gt=0, le=90)] = 45.0
    """The half angle of a spot's cone, in degrees."""
    cast_shadow: bool = True
