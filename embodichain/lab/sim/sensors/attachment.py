"""Finding what a sensor is mounted on."""

from collections.abc import Mapping
from typing import Any

from embodichain.lab.sim.assets import Asset, Node, RigidObject
from embodichain.utils.names import unknown


def resolve_parent_nodes(parent: str, assets: Mapping[str, Any], num_envs: int) -> list[Node]:
    """One node per env for a link, a site or a rigid object, given by its name or as "uid/name".

    An articulation's uid stands for its root link, unless a link has that name.

    Raises:
        ValueError: If nothing has that name, or several assets do.
        RuntimeError: If the asset is not in each of `num_envs` envs.
    """
    places: dict[str, tuple[Any, str]] = {}
    for uid, asset in assets.items():
        if not isinstance(asset, RigidObject):
            places |= {
                f"{uid}/{name}": (asset, name) for name in (*asset.link_names, *getattr(asset, "site_names", ()))
            }
    found = [parent] if parent in places else [key for key, (_, name) in places.items() if name == parent]
    roots = {uid: (asset, asset.root_name) for uid, asset in assets.items() if isinstance(asset, Asset)}
    if parent in roots and parent not in found and (not found or isinstance(assets[parent], RigidObject)):
        found.append(parent)
    places |= roots
    if not found:
        raise ValueError(unknown("parent", parent, places))
    if len(found) > 1:
        raise ValueError(f"the parent {parent!r} is ambiguous: it could be {' or '.join(map(repr, found))}")
    asset, name = places[found[0]]
    nodes = list(asset.get_link_render_nodes(name))
    if len(nodes) != num_envs or any(node is None for node in nodes):
        present = sum(node is not None for node in nodes)
        raise RuntimeError(f"the parent {found[0]!r} is in {present} envs, and {num_envs} are needed")
    return nodes


def body_of(node: Node) -> int:
    """The id of a node's link, or of the link that carries its site."""
    frame, model = node.asset.frame_id(node.name), node.asset.sim.physics_model
    return frame if frame < model.nbody else int(model.site_bodyid[frame - model.nbody])
