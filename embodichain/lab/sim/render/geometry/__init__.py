"""The forms of what is drawn: solids, meshes with their hierarchies, and skins."""

from embodichain.lab.sim.render.geometry.shapes import check_drawable, rgba_of, visible_geoms

__all__ = ["check_drawable", "rgba_of", "visible_geoms"]
