"""Configs of the contact sensor."""

from embodichain.lab.sim.sensors.base import SensorCfg
from embodichain.utils import MISSING, Config, configclass
from embodichain.utils.field_types import Count


@configclass
class ArticulationContactFilterCfg(Config):
    """The links of one articulation that a contact sensor watches."""

    articulation_uid: str = MISSING
    link_name_list: list[str] = []
    """Names or regular expressions. Empty means every link."""


@configclass(kw_only=True)
class ContactSensorCfg(SensorCfg):
    """Which contacts a sensor reports: those of the listed rigid objects and links."""

    rigid_uid_list: list[str] = []
    """Rigid objects, "uid/name" of a file's loose objects and furniture, and "default_plane" for the ground."""
    articulation_cfg_list: list[ArticulationContactFilterCfg] = []
    filter_need_both_actor: bool = False
    """Whether both actors of a contact must be listed, not just one."""
    max_contacts_per_env: Count = 64

    def get_data_types(self) -> list[str]:
        return ["position", "normal", "friction", "impulse", "distance", "user_ids", "is_valid"]
