"""The intersection and texture functions use nothing that only a CPU has. Compiling needs no GPU."""

import warp as wp

from embodichain.lab.sim.render.geometry import Geometry
from embodichain.lab.sim.render.lanes import Vectors
from embodichain.lab.sim.render.primitives import primitive_distances, primitive_normals
from embodichain.lab.sim.render.textures import bilinear, level_for, lookup_in
from embodichain.lab.sim.render.triangles import Pending, mesh_distance

wp.set_module_options({"enable_backward": False})


@wp.kernel
def _probe(geometry: Geometry, rays: wp.array[Vectors], stacks: wp.array2d[Pending], out: wp.array[float]):
    shape, ray = geometry.shapes[0], rays[wp.tid()]
    t, _ = mesh_distance(geometry.nodes, geometry.leaves, 0, shape.size, shape.half, 0.0, 9.0, stacks[wp.tid()])
    level, _blur = level_for(geometry.sky, t + primitive_distances(shape.kind, shape.size, ray, ray)[0])
    lookup = lookup_in(geometry.levels[level], primitive_normals(shape.kind, shape.size, ray))
    out[wp.tid()] = bilinear(geometry.texels, lookup)[0, 0]


def test_they_compile_for_sm_90(tmp_path):
    wp.init()
    wp.compile_aot_module(_probe.module, arch=90, module_dir=tmp_path, use_ptx=True)
    assert "_probe" in next(tmp_path.glob("*.ptx")).read_text()
