"""Finding where a policy fails, by changing one thing about its world at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from embodichain.lab.gym import EventCfg, TaskCfg, terms


class Factor(NamedTuple):
    """An event, the parameter of it that is varied, and the values that this takes."""

    label: str
    func: Any
    parameter: str
    values: tuple[float, ...]


FACTORS = {
    "friction": Factor("Friction", terms.RandomizeFriction, "friction", (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)),
    "mass": Factor("Factor on the masses", terms.RandomizeMass, "scale", (0.5, 0.75, 1.0, 1.5, 2.0, 2.5)),
    "delay": Factor("Delay of the actions, s", terms.RandomizeActionDelay, "seconds", (0, 0.02, 0.04, 0.06, 0.08, 0.1)),
    "push": Factor("Pushes of up to, m/s", terms.push, "speed", (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)),
}
_PUSHES_EVERY = 2.0, 4.0


def swept_events(cfg: TaskCfg, can_be_pushed: bool) -> Iterator[tuple[str, float, dict[str, Any]]]:
    """Each factor's name and value, and the change of the task that puts it in place of the robot's own such events."""
    for name, factor in FACTORS.items():
        own = [x for x, event in cfg.events.items() if event.func is factor.func and _is_robots(cfg, event)]
        for value in factor.values if can_be_pushed or name != "push" else ():
            setting, every = (value, _PUSHES_EVERY) if name == "push" else ((value, value), None)
            event = EventCfg(factor.func, every, {factor.parameter: setting})
            yield name, value, {"events": dict.fromkeys(own) | {f"sweep_{name}": event}}


def _is_robots(cfg: TaskCfg, event: EventCfg) -> bool:
    return event.params.get("asset") in (None, cfg.robot and cfg.robot.uid)
