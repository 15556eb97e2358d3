"""The shapes of rigid objects. Lengths are in metres, and round shapes lie along their Z axis."""

from typing import ClassVar, Literal

from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import FilePath, Positive


@configclass
class ShapeCfg(Config):
    """The base of all shapes. In a dict, `shape_type` names the class: "Cube", "Sphere" and so on."""

    type_key: ClassVar[str] = "shape_type"


@configclass
class CubeCfg(ShapeCfg):
    """A box, by its full edge lengths."""

    size: tuple[Positive, Positive, Positive] = MISSING


@configclass
class SphereCfg(ShapeCfg):
    """A ball."""

    radius: Positive = MISSING


@configclass
class CapsuleCfg(ShapeCfg):
    """A cylinder of full length `height`, with a half ball added at each end."""

    radius: Positive = MISSING
    height: Positive = MISSING


@configclass
class CylinderCfg(ShapeCfg):
    """A cylinder of full length `height`."""

    radius: Positive = MISSING
    height: Positive = MISSING


@configclass
class MeshCfg(ShapeCfg):
    """An STL, OBJ, DAE or GLB file. It collides as it looks, or as the meshes of `collision_fpaths` do."""

    fpath: FilePath = MISSING
    """A folder stands for every mesh file in it or below it, in the order of their paths."""
    scale: Positive | tuple[Positive, Positive, Positive] = 1.0
    collision_fpaths: list[FilePath] = []
    collision: Literal["concave", "parts", "hull"] = "concave"
    """The default follows hollows and holes, with up to 48 convex hulls for each separate part. "parts" takes one hull
    for each, and "hull" one for a file, or for each object of an OBJ."""
    gltf_up: Literal["y", "z"] = "y"
    """The axis that is up in glTF and GLB files. The format says Y, and they are turned upright; "z" leaves them."""
