"""From the hits of a band to its colours, one geom at a time.

Shading is a series of short loops over a list of the quads that show the geom. Each has few enough live values to
stay in vector registers, which one long function for each quad does not.
"""

import warp as wp

from embodichain.lab.sim.render.cpu.bands import Band, Patch, directions_in
from embodichain.lab.sim.render.geometry.shapes import BOX, PLANE
from embodichain.lab.sim.render.intersect.primitives import primitive_normals
from embodichain.lab.sim.render.lanes import (
    LANES,
    Integers,
    Vectors,
    if_less,
    lane_numbers,
    largest,
    quads_from,
    saturated,
    scaled,
    smallest,
    spread,
    stage,
    unchecked,
)
from embodichain.lab.sim.render.model import RenderModel
from embodichain.lab.sim.render.placement import Placement, View, atlas_of, background_in, material_in
from embodichain.lab.sim.render.shading.lights import Light, diffuse_light, falling_on, highlight, incoming
from embodichain.lab.sim.render.shading.materials import (
    CUBE,
    FROM_ABOVE,
    UNTEXTURED,
    Material,
    footprints,
    on_cube,
    smooth_normals,
    texture_points,
    to_sky_box,
)
from embodichain.lab.sim.render.shading.outputs import on_picture, packed_colour
from embodichain.lab.sim.render.shading.shadows import unshadowed
from embodichain.lab.sim.render.shading.textures import Atlas, Texture, bilinear, level_for, lookup_in
from embodichain.lab.sim.render.views import Job

wp.set_module_options({"enable_backward": False})

BATCH = 48
"""The most quads that are shaded at once."""


@wp.struct
class _Fragment:
    """A quad on its way to a colour, in its geom's frame. Lanes with a `share` of 0 hold harmless values."""

    share: wp.vec4
    width: wp.vec4  # Of a ray where it ends, in pixels at a depth of 1.
    point: Vectors
    normal: Vectors
    to_eye: Vectors
    to_light: Vectors
    strength: wp.vec4
    colour: Vectors
    texture_point: Vectors
    footprints: wp.vec4
    level: int
    blend: float
    coarser: int  # Its entry in `Lookups` for the next level, unless `blend` is 0.
    quad: int


@wp.struct
class Lookups:
    """Four values for each quad of a batch, and then for each of those that blend in a second level of a texture."""

    blending: wp.array[int]  # For each of the latter, which quad it is.
    uppers: wp.array[int]  # These three are as `lookup_in` gives them.
    lowers: wp.array[int]
    places: wp.array[int]
    above: wp.array[wp.uint64]  # Two texels each.
    below: wp.array[wp.uint64]
    reds: wp.array[float]
    greens: wp.array[float]
    blues: wp.array[float]


@wp.struct
class Canvas:
    """One thread's memory for painting. A linked list for the sky and for each geom holds the quads that show it."""

    colours: wp.array[int]  # As in `Job.color`.
    heads: wp.array[int]  # An entry is a quad's first pixel that shows the geom, or -1 at the end.
    links: wp.array[int]
    fragments: wp.array[_Fragment]
    lookups: Lookups


@wp.func
def list_quads(band: Band, canvas: wp.ref[Canvas], geoms: int) -> None:
    """Fill the lists of the sky and of all the geoms."""
    heads, links, shown = unchecked(canvas.heads), unchecked(canvas.links), quads_from(band.hits.geoms, 0)
    for geom in range(geoms + 1):
        heads[geom] = -1
    quad = wp.int32(band.rows * band.quads)
    while quad > 0:
        quad -= 1
        own = shown[quad]
        links[quad * LANES] = heads[int(own[0]) + 1]
        heads[int(own[0]) + 1] = quad * LANES
        if smallest(own) < largest(own):
            for lane in range(1, LANES):
                geom = int(own[lane]) + 1
                links[quad * LANES + lane] = heads[geom]
                heads[geom] = wp.where(heads[geom] >> 2 == quad, heads[geom], quad * LANES + lane)


@wp.func
def list_quads_of(band: Band, canvas: wp.ref[Canvas], patch: Patch) -> None:
    """Fill the list of one patch's geom."""
    links, shown, head = unchecked(canvas.links), quads_from(band.hits.geoms, 0), wp.int32(-1)
    for row in range(patch.top, patch.bottom):
        quad = wp.int32(row * band.quads + (patch.left >> 2))
        while quad < row * band.quads + ((patch.right + 3) >> 2):
            links[quad * LANES] = head
            head = wp.where(smallest(wp.abs(shown[quad] - wp.vec4(float(patch.geom)))) == 0.0, quad * LANES, head)
            quad += 1
    canvas.heads[patch.geom + 1] = head


@wp.func
def _next_batch(band: Band, canvas: wp.ref[Canvas], geom: int) -> int:
    """Take quads off a list, and fill their `quad` and `share`."""
    links, quads, shown = unchecked(canvas.links), unchecked(canvas.fragments), quads_from(band.hits.geoms, 0)
    count, entry = wp.int32(0), wp.int32(canvas.heads[geom + 1])
    while entry >= 0 and count < BATCH:
        quads[count].quad = entry >> 2
        quads[count].share = wp.max(wp.vec4(1.0) - wp.abs(shown[entry >> 2] - wp.vec4(float(geom))), wp.vec4())
        entry = links[entry]
        count += 1
    canvas.heads[geom + 1] = entry
    return count


@wp.func
def _faces(band: Band, quad: int, share: wp.vec4) -> wp.vec4:
    return if_less(wp.vec4(), share, quads_from(band.hits.faces, 0)[quad], wp.vec4())


@wp.func
def _find_points(band: Band, placement: Placement, kind: int, canvas: wp.ref[Canvas], count: int) -> None:
    """Fill `point`, `to_eye` and `width`, and for a `kind` of primitive `normal`."""
    quads, rays, distances = unchecked(canvas.fragments), unchecked(band.rays), quads_from(band.hits.distances, 0)
    k = wp.int32(0)
    while k < count:
        own, depths = rays[quads[k].quad], wp.cw_mul(distances[quads[k].quad], quads[k].share)
        directions = directions_in(placement.rotation, own)
        points = spread(placement.origin) + scaled(directions, depths)
        quads[k].point = points
        quads[k].to_eye = scaled(directions, -own[2])
        quads[k].width = wp.cw_mul(depths, own[2])
        if kind >= 0:
            quads[k].normal = primitive_normals(kind, placement.size, points)
        k += 1


@stage
def _cast_shadows(
    model: wp.ref[RenderModel], view: wp.ref[View], geom: int, light: Light, canvas: wp.ref[Canvas], count: int
) -> None:
    quads, placement = unchecked(canvas.fragments), view.placements[geom]
    for k in range(count):
        own = quads[k]
        wanted = wp.min(own.strength, own.share)
        reached = unshadowed(model, view, placement, light, own.point, own.normal, own.to_light, wanted, LANES)
        quads[k].strength = wp.cw_mul(own.strength, reached)


@wp.func
def _add_light(
    light: Light, shininess: float, is_parallel: bool, shines: bool, canvas: wp.ref[Canvas], count: int
) -> None:
    quads, k = unchecked(canvas.fragments), wp.int32(0)
    while k < count:
        to_light, strengths = spread(-light.direction), wp.vec4(1.0)
        if not is_parallel:
            to_light = quads[k].to_light
            strengths = quads[k].strength
        colours = quads[k].colour + diffuse_light(light, quads[k].normal, to_light, strengths)
        if shines:
            colours += highlight(light, shininess, quads[k].normal, quads[k].to_eye, to_light, strengths)
        quads[k].colour = colours
        k += 1


@wp.func
def _light_up(
    model: wp.ref[RenderModel],
    view: wp.ref[View],
    geom: int,
    material: Material,
    shadows: bool,
    canvas: wp.ref[Canvas],
    count: int,
) -> None:
    """Fill `colour`, which may exceed 1."""
    quads, placement = unchecked(canvas.fragments), view.placements[geom]
    ambient = spread(wp.cw_mul(model.ambient + wp.vec3(material.emission), material.colour))
    k = wp.int32(0)
    while k < count:
        quads[k].colour = ambient
        k += 1
    for index in range(view.lights.shape[0]):
        light = falling_on(view.lights[index], material, placement.rotation, placement.origin)
        is_parallel, shines = (
            light.is_directional and not (shadows and light.casts_shadow),
            wp.max(light.specular) > 0.0,
        )
        k = wp.int32(0)
        while k < wp.where(light.is_directional and not is_parallel, count, 0):
            quads[k].to_light = spread(-light.direction)
            quads[k].strength = wp.vec4(1.0)
            k += 1
        while k < wp.where(light.is_directional, 0, count):
            to_light, strengths = incoming(light, quads[k].point)
            quads[k].to_light = to_light
            quads[k].strength = strengths
            k += 1
        k = wp.int32(0)
        while k < wp.where(wp.max(light.ambient) > 0.0, count, 0):
            quads[k].colour = quads[k].colour + scaled(spread(light.ambient), quads[k].strength)
            k += 1
        if shadows and light.casts_shadow:
            _cast_shadows(model, view, geom, light, canvas, count)
        if is_parallel and shines:  # Named as constants, the cases get loops of their own.
            _add_light(light, material.shininess, True, True, canvas, count)
        elif is_parallel:
            _add_light(light, material.shininess, True, False, canvas, count)
        elif shines:
            _add_light(light, material.shininess, False, True, canvas, count)
        else:
            _add_light(light, material.shininess, False, False, canvas, count)


@wp.func
def _is_lit_evenly(view: wp.ref[View], material: Material, shadows: bool) -> bool:
    """Whether the light on a surface depends on its normal alone."""
    is_even = wp.bool(not shadows)
    for index in range(view.lights.shape[0]):
        light = view.lights[index]
        is_even = is_even and light.is_directional and wp.max(light.specular) * material.specular == 0.0
    return is_even


@wp.func
def _map(
    model: wp.ref[RenderModel],
    band: Band,
    placement: Placement,
    material: Material,
    mapping: int,
    canvas: wp.ref[Canvas],
    count: int,
) -> None:
    """Fill `texture_point` and `footprint`."""
    quads, k = unchecked(canvas.fragments), wp.int32(0)
    while k < count:
        own, faces = quads[k], _faces(band, quads[k].quad, quads[k].share)
        points, density = texture_points(
            model.meshes,
            mapping,
            material,
            placement.kind,
            placement.half,
            placement.scale,
            faces,
            own.point,
            own.normal,
        )
        quads[k].texture_point = points
        quads[k].footprints = footprints(wp.cw_mul(own.width, density), own.normal, own.to_eye)
        k += 1


@wp.func
def _note(lookups: wp.ref[Lookups], entry: int, lookup: Integers) -> None:
    uppers, lowers, places = unchecked(lookups.uppers), unchecked(lookups.lowers), unchecked(lookups.places)
    for lane in range(LANES):
        uppers[entry * LANES + lane] = lookup[0, lane]
    for lane in range(LANES):
        lowers[entry * LANES + lane] = lookup[1, lane]
    for lane in range(LANES):
        places[entry * LANES + lane] = lookup[2, lane]


@wp.func
def _two_texels(texels: wp.uint64, first: int) -> wp.uint64:
    return wp.array(ptr=texels + wp.uint64(first) * wp.uint64(4), shape=(0,), dtype=wp.uint64)[0]


@wp.func
def _look_up(texels: wp.uint64, lookups: wp.ref[Lookups], count: int) -> None:
    """Fill the first `count` colours. The loads have a loop of their own, so that the other is vectorized."""
    uppers, lowers, places = unchecked(lookups.uppers), unchecked(lookups.lowers), unchecked(lookups.places)
    above, below, k = unchecked(lookups.above), unchecked(lookups.below), wp.int32(0)
    while k < count:
        above[k] = _two_texels(texels, uppers[k])
        below[k] = _two_texels(texels, lowers[k])
        k += 1
    ab = wp.array(ptr=lookups.above.ptr, shape=(0,), dtype=wp.uint32)
    cd = wp.array(ptr=lookups.below.ptr, shape=(0,), dtype=wp.uint32)
    reds, greens, blues, k = unchecked(lookups.reds), unchecked(lookups.greens), unchecked(lookups.blues), wp.int32(0)
    while k < count:
        colour = bilinear(ab[2 * k], ab[2 * k + 1], cd[2 * k], cd[2 * k + 1], places[k])
        reds[k] = colour[0]
        greens[k] = colour[1]
        blues[k] = colour[2]
        k += 1


@stage
def _apply_texture(atlas: wp.ref[Atlas], texture: Texture, pixel: float, canvas: wp.ref[Canvas], count: int) -> None:
    """Multiply `colour`, cut off at 1, by the texture. `pixel` is a pixel's width at a depth of 1."""
    quads, levels, blending = unchecked(canvas.fragments), unchecked(atlas.levels), unchecked(canvas.lookups.blending)
    k, entries = wp.int32(0), wp.int32(count)
    while k < count:
        level, blend = level_for(texture, largest(quads[k].footprints) * pixel)
        quads[k].level = level
        quads[k].blend = blend
        quads[k].coarser = entries
        blending[entries] = k
        entries += int(blend > 0.0)
        k += 1
    k = wp.int32(0)
    while k < count:
        _note(canvas.lookups, k, lookup_in(levels[quads[k].level], quads[k].texture_point))
        k += 1
    while k < entries:
        _note(canvas.lookups, k, lookup_in(levels[quads[blending[k]].level + 1], quads[blending[k]].texture_point))
        k += 1
    _look_up(atlas.texels.ptr, canvas.lookups, entries * LANES)
    reds, greens = quads_from(canvas.lookups.reds, 0), quads_from(canvas.lookups.greens, 0)
    blues, k = quads_from(canvas.lookups.blues, 0), wp.int32(0)
    while k < count:
        other, fine = quads[k].coarser, wp.matrix_from_rows(reds[k], greens[k], blues[k])
        coarse = wp.matrix_from_rows(reds[other], greens[other], blues[other])
        quads[k].colour = wp.cw_mul(saturated(quads[k].colour), fine + (coarse - fine) * quads[k].blend)
        k += 1


@wp.func
def _store(canvas: wp.ref[Canvas], count: int, alpha: float) -> None:
    """Lay `colour` over the canvas."""
    quads, k = unchecked(canvas.fragments), wp.int32(0)
    pixels = wp.array(ptr=canvas.colours.ptr, shape=(0,), dtype=wp.vec4)
    while k < wp.where(alpha < 1.0, count, 0):
        under, bits = Vectors(), pixels[quads[k].quad]
        for lane in range(LANES):
            for channel in range(3):
                under[channel, lane] = float(wp.cast(bits[lane], wp.int32) >> 8 * channel & 255)
        quads[k].colour = saturated(quads[k].colour) * alpha + under * ((1.0 - alpha) / 255.0)
        k += 1
    k = wp.int32(0)
    while k < count:
        colours, packed = saturated(quads[k].colour), wp.vec4()
        for lane in range(LANES):
            packed[lane] = wp.cast(packed_colour(colours, lane), wp.float32)
        pixels[quads[k].quad] = if_less(wp.vec4(), quads[k].share, packed, pixels[quads[k].quad])
        k += 1


@stage
def paint_geom(
    model: wp.ref[RenderModel],
    job: wp.ref[Job],
    view: wp.ref[View],
    band: Band,
    env: int,
    geom: int,
    canvas: wp.ref[Canvas],
) -> None:
    """Paint the quads of a geom's list."""
    quads, material = unchecked(canvas.fragments), material_in(model, job, env, geom)
    placement = view.placements[geom]
    # Floors fill much of most images, and one quad's light often serves for all of a floor.
    is_even = placement.kind == PLANE and _is_lit_evenly(view, material, job.shadows)
    while canvas.heads[geom + 1] >= 0:
        count, k = _next_batch(band, canvas, geom), wp.int32(0)
        if placement.root >= 0:
            _find_points(band, placement, -1, canvas, count)
            while k < count:
                faces = _faces(band, quads[k].quad, quads[k].share)
                quads[k].normal = smooth_normals(model.meshes, faces, quads[k].point * (1.0 / placement.scale))
                k += 1
        elif placement.kind == PLANE:
            _find_points(band, placement, PLANE, canvas, count)
        elif placement.kind == BOX:
            _find_points(band, placement, BOX, canvas, count)
        else:
            _find_points(band, placement, placement.kind, canvas, count)
        _light_up(model, view, geom, material, job.shadows, canvas, wp.where(is_even, 1, count))
        first, k = Vectors(quads[0].colour), wp.int32(1)
        while k < wp.where(is_even, count, 0):
            quads[k].colour = first
            k += 1
        if material.mapping != UNTEXTURED:
            if material.mapping == FROM_ABOVE:
                _map(model, band, placement, material, FROM_ABOVE, canvas, count)
            elif material.mapping == CUBE:
                _map(model, band, placement, material, CUBE, canvas, count)
            else:
                _map(model, band, placement, material, material.mapping, canvas, count)
            atlas = atlas_of(model, job, material)
            _apply_texture(atlas, atlas.textures[material.texture], wp.max(band.step), canvas, count)
        _store(canvas, count, material.alpha)


@stage
def paint_sky(
    model: wp.ref[RenderModel], job: wp.ref[Job], band: Band, env: int, to_arena: wp.mat33, canvas: wp.ref[Canvas]
) -> None:
    """Paint the quads that show no geom. Where the lens brings no ray, they are black."""
    quads, rays, to_box, picture = (
        unchecked(canvas.fragments),
        unchecked(band.rays),
        to_sky_box(to_arena),
        background_in(job, env),
    )
    while canvas.heads[0] >= 0:
        count, k = _next_batch(band, canvas, -1), wp.int32(0)
        while k < count:
            own = rays[quads[k].quad]
            points, density = on_cube(directions_in(to_box, own))
            lit = if_less(wp.vec4(), own[2], wp.vec4(float(picture + model.sky > 0)), wp.vec4())
            quads[k].texture_point = points
            quads[k].footprints = density
            quads[k].colour = wp.matrix_from_rows(lit, lit, lit)
            k += 1
        if picture > 0:
            for index in range(count):
                row, quad = quads[index].quad // band.quads, quads[index].quad % band.quads
                columns = wp.vec4(float(quad * LANES)) + lane_numbers()
                quads[index].texture_point = on_picture(job, float(band.first_row + row), columns)
                quads[index].footprints = wp.vec4(1.0)
            pixel = 1.0 / float(wp.max(job.width, job.height))
            _apply_texture(job.texture_pool, job.texture_pool.textures[picture], pixel, canvas, count)
        elif model.sky > 0:
            _apply_texture(model.atlas, model.atlas.textures[model.sky], wp.max(band.step), canvas, count)
        _store(canvas, count, 1.0)
