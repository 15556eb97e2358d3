"""Shadow rays."""

import warp as wp

from embodichain.lab.sim.render.intersect.primitives import box_span, primitive_distances
from embodichain.lab.sim.render.intersect.triangles import OPEN_BACKS, mesh_distance
from embodichain.lab.sim.render.lanes import LANES, Vectors, dots, if_less, lane_of, largest, scaled, spread, turned
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import Placement, View, may_meet, mesh_ray
from embodichain.lab.sim.render.shading.lights import Light

wp.set_module_options({"enable_backward": False})

_BIAS = 2e-4  # Per metre of depth: how far a shadow ray starts above its surface.
_SUN_DISTANCE = 1e4


@wp.func
def unshadowed(
    model: wp.ref[RenderModel],
    view: wp.ref[View],
    lit: Placement,
    light: Light,
    points: Vectors,
    normals: Vectors,
    to_light: Vectors,
    wanted: wp.vec4,
    lanes: int,
) -> wp.vec4:
    """1 for each of the first `lanes` points that is `wanted` (above 0) and that the light reaches; else 0.

    The vectors and the light are in the frame of the geom `lit`.
    """
    fars, to_camera = wp.vec4(_SUN_DISTANCE), wp.transpose(lit.rotation)
    if not light.is_directional:
        fars = dots(spread(light.position) - points, to_light)
    blocked = wp.vec4(-1.0)
    fars = if_less(wp.vec4(), wp.min(wanted, dots(normals, to_light)), fars, blocked)
    origins, directions = turned(to_camera, points - spread(lit.origin)), turned(to_camera, to_light)
    origins += scaled(turned(to_camera, normals), (wp.vec4(1.0) + origins[2]) * _BIAS)
    for geom in range(wp.where(largest(fars) > 0.0, model.shapes.shape[0], 0)):
        if not may_meet(view.placements[geom].bounds, origins, directions, fars):
            continue
        if not model.materials[geom].casts_shadow:
            continue
        caster = view.placements[geom]
        starts = spread(caster.origin) + turned(caster.rotation, origins)
        aims = turned(caster.rotation, directions)
        if caster.root < 0:
            ts = primitive_distances(caster.kind, caster.size, starts, aims)
            fars = if_less(ts, wp.vec4(), fars, if_less(ts, fars, blocked, fars))
            continue
        enter, leave = box_span(caster.half, starts - spread(caster.centre), aims)
        room = wp.min(leave, fars) - wp.max(enter, wp.vec4())
        for lane in range(LANES):
            if lane < lanes and room[lane] >= 0.0:
                ray = mesh_ray(caster, lane_of(starts, lane), lane_of(aims, lane), 1.0)
                ray.backs = OPEN_BACKS
                _t, face = mesh_distance(model.meshes, caster.root, ray, 0.0, fars[lane], view.stack)
                fars[lane] = wp.where(face >= 0, -1.0, fars[lane])
    return if_less(fars, wp.vec4(), wp.vec4(), wp.vec4(1.0))
