"""The renderer: geometry and poses in, images out. It needs no GPU and no OpenGL."""

from embodichain.lab.sim.render.geometry import check_drawable
from embodichain.lab.sim.render.range_finder import RangeFinder
from embodichain.lab.sim.render.renderer import Renderer
from embodichain.lab.sim.render.shading.lights import light_names
from embodichain.lab.sim.render.shading.textures import AtlasBuilder
from embodichain.lab.sim.render.views import IMAGE_LAYOUT, Views

__all__ = ["IMAGE_LAYOUT", "AtlasBuilder", "RangeFinder", "Renderer", "Views", "check_drawable", "light_names"]
