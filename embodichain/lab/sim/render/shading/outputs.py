"""What both schedules write for a pixel."""

import warp as wp

from embodichain.lab.sim.render.intersect.primitives import primitive_normals
from embodichain.lab.sim.render.intersect.triangles import face_normal
from embodichain.lab.sim.render.lanes import Vectors, lane_of, spread
from embodichain.lab.sim.render.lens import image_point
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import View
from embodichain.lab.sim.render.shading.materials import vectors_at
from embodichain.lab.sim.render.views import Job

wp.set_module_options({"enable_backward": False})

SUBSAMPLES = 4

OPAQUE = -(1 << 24)
"""An alpha of 255 in a pixel of `Job.color`."""


@wp.func
def sample_count(job: wp.ref[Job]) -> int:
    return wp.where(job.color.shape[0] > 0 and job.antialias, SUBSAMPLES + 1, 1)


@wp.func
def sample_offset(sample: int) -> wp.vec2:
    """The pixel's centre for sample 0, then a rotated grid, which gives four shades on any edge."""
    offset = wp.where(sample == 0, wp.vec2(), wp.vec2(0.125, 0.375))
    for _ in range(1, sample):
        offset = wp.vec2(-offset[1], offset[0])
    return offset + wp.vec2(0.5)


@wp.func
def on_picture(job: wp.ref[Job], row: float, columns: wp.vec4) -> Vectors:
    """Where pixels lie on a background, which is stretched over the image."""
    us = wp.min((columns + wp.vec4(0.5)) / float(job.width), wp.vec4(1.0))
    return wp.matrix_from_rows(us, wp.vec4((row + 0.5) / float(job.height)), wp.vec4())


@wp.func
def packed_colour(colours: Vectors, lane: int) -> int:
    """A pixel of `Job.color` without its alpha, from channels between 0 and 1."""
    red, green, blue = colours[0, lane] * 255.0 + 0.5, colours[1, lane] * 255.0 + 0.5, colours[2, lane] * 255.0 + 0.5
    return int(red) | int(green) << 8 | int(blue) << 16


@wp.func
def _flow(
    model: wp.ref[RenderModel], job: wp.ref[Job], view: wp.ref[View], env: int, geom: int, face: int, point: wp.vec3
) -> wp.vec2:
    """How many pixels a point has moved across the image. It is 0 if the point was behind the camera."""
    own = view.placements[geom].origin + view.placements[geom].rotation * point
    if model.shapes[geom].is_skin:
        own += lane_of(vectors_at(model.meshes.motions, wp.vec4(wp.cast(face, wp.float32)), spread(own)), 0)
    earlier = wp.transform_point(view.earlier[geom], own)
    if earlier[2] < 1e-6:
        return wp.vec2()
    now = image_point(job.lens_model, job.coefficients, wp.vec2(point[0], point[1]) / point[2])
    then = image_point(job.lens_model, job.coefficients, wp.vec2(earlier[0], earlier[1]) / earlier[2])
    return wp.cw_mul(now - then, wp.vec2(job.intrinsics[env][0], job.intrinsics[env][1]))


@wp.func
def wants_surface(job: wp.ref[Job]) -> bool:
    return job.normal.shape[0] + job.position.shape[0] + job.disparity.shape[0] + job.flow.shape[0] > 0


@wp.func
def write_surface(
    model: wp.ref[RenderModel],
    job: wp.ref[Job],
    view: wp.ref[View],
    to_arena: wp.mat33,
    geom: int,
    face: int,
    point: wp.vec3,
    env: int,
    row: int,
    column: int,
) -> None:
    """A pixel's normal, position, disparity and flow, for a `point` in the camera's frame. A miss has geom -1."""
    if job.normal.shape[0] > 0:
        normal = wp.vec3()
        if geom >= 0:
            own = view.placements[geom]
            if own.root < 0:
                normal = lane_of(primitive_normals(own.kind, own.size, spread(own.origin + own.rotation * point)), 0)
            else:
                normal = face_normal(model.meshes, face)
            normal = to_arena * (normal * own.rotation)
        job.normal[env, row, column] = normal
    if job.position.shape[0] > 0:
        position = wp.transform_get_translation(job.poses[env]) + to_arena * point
        job.position[env, row, column] = wp.where(geom >= 0, position, wp.vec3())
    if job.disparity.shape[0] > 0:
        seen = job.other_eyes[env] * wp.vec4(point[0], point[1], point[2], 1.0)
        disparity = float(column) + 0.5 - seen[0] / wp.max(seen[1], 1e-6)
        job.disparity[env, row, column] = wp.where(geom >= 0 and seen[1] > 1e-6, disparity, 0.0)
    if job.flow.shape[0] > 0:
        flow = wp.vec2()
        if geom >= 0:
            flow = _flow(model, job, view, env, geom, face, point)
        job.flow[env, row, column] = flow
