"""From a point on a surface to its pixels: lights, textures, materials, and the images that are written."""
