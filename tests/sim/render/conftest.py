import pytest

from embodichain.lab.sim.render import Renderer


@pytest.fixture(params=["cpu_schedule", "cuda_schedule"])
def each_schedule(request, monkeypatch):
    """Runs a test again with CUDA's schedule, on Warp's CPU device."""
    plain = Renderer.__init__

    def per_pixel(self, *arguments):
        plain(self, *arguments)
        self.is_per_pixel = True

    if request.param == "cuda_schedule":
        monkeypatch.setattr(Renderer, "__init__", per_pixel)
