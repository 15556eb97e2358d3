"""Every import path that a manual or the sensor API has shown keeps working."""

import pkgutil

import pytest

SHOWN = {
    "configs": "FOLDER",
    "data": "RecordEpisodes Recording",
    "envs.quadruped_velocity": "quadruped_velocity",
    "lab.gym": """Action ActionCfg CommandCfg EndEffectorDeltaActionCfg EventCfg HistoryCfg JointPositionActionCfg
        JointTorqueActionCfg ObservationGroupCfg RewardCfg TaskCfg TaskEnv TermCfg VelocityCommandCfg terms to_numpy""",
    "lab.gym.terms": "push sensor_data",
    "lab.sim": "SimulationManager SimulationManagerCfg",
    "lab.sim.cfg": "ArticulationCfg JointDrivePropertiesCfg LightCfg RigidObjectCfg RobotCfg",
    "lab.sim.sensors": """ArticulationContactFilterCfg BaseSensor Camera CameraCfg ContactSensor ContactSensorCfg
        HeightScanCfg ImuCfg MountedSensor MountedSensorCfg OffsetCfg SensorCfg StereoCamera StereoCameraCfg
        register_sensor""",
    "lab.sim.sensors.attachment": "resolve_parent_nodes",
    "lab.sim.sensors.contact_history": "ContactHistory",
    "lab.sim.shapes": "CubeCfg SphereCfg",
    "learn.policy": "Policy",
    "learn.rsl_rl_env": "RslRlEnv",
    "learn.sb3_env": "Sb3Env",
    "learn.torchrl_env": "TorchRLEnv",
    "utils": "configclass",
}


@pytest.mark.parametrize("module", SHOWN)
def test_a_module_has_the_names_that_were_shown(module):
    assert set(SHOWN[module].split()) <= set(dir(pkgutil.resolve_name(f"embodichain.{module}")))
