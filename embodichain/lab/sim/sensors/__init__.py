"""Sensors: each turns the world's state into a TensorDict with one row per env."""

from embodichain.lab.sim.sensors.base import BaseSensor, SensorCfg, register_sensor
from embodichain.lab.sim.sensors.camera.camera import Camera
from embodichain.lab.sim.sensors.camera.cfg import (
    CameraCfg,
    ColorModelCfg,
    DistortionCfg,
    StereoCameraCfg,
    StereoDepthCfg,
    ViewFlags,
)
from embodichain.lab.sim.sensors.camera.point_cloud import PointCloud, PointCloudCfg
from embodichain.lab.sim.sensors.camera.stereo import StereoCamera
from embodichain.lab.sim.sensors.contact.actors import ContactActorInfo
from embodichain.lab.sim.sensors.contact.cfg import ArticulationContactFilterCfg, ContactSensorCfg
from embodichain.lab.sim.sensors.contact.history import ContactHistory
from embodichain.lab.sim.sensors.contact.sensor import ContactQueryCapabilities, ContactSensor
from embodichain.lab.sim.sensors.inertial import ForceTorque, ForceTorqueCfg, Imu, ImuCfg
from embodichain.lab.sim.sensors.mjcf import MjcfSensor, MjcfSensorCfg
from embodichain.lab.sim.sensors.mount import MountedSensor, MountedSensorCfg
from embodichain.lab.sim.sensors.noise import NoiseCfg
from embodichain.lab.sim.sensors.ranges import HeightScan, HeightScanCfg, Lidar, LidarCfg
from embodichain.lab.sim.sensors.tactile import Tactile, TactileCfg

OffsetCfg = SensorCfg.OffsetCfg

__all__ = [
    "ArticulationContactFilterCfg",
    "BaseSensor",
    "Camera",
    "CameraCfg",
    "ColorModelCfg",
    "ContactActorInfo",
    "ContactHistory",
    "ContactQueryCapabilities",
    "ContactSensor",
    "ContactSensorCfg",
    "DistortionCfg",
    "ForceTorque",
    "ForceTorqueCfg",
    "HeightScan",
    "HeightScanCfg",
    "Imu",
    "ImuCfg",
    "Lidar",
    "LidarCfg",
    "MjcfSensor",
    "MjcfSensorCfg",
    "MountedSensor",
    "MountedSensorCfg",
    "NoiseCfg",
    "OffsetCfg",
    "PointCloud",
    "PointCloudCfg",
    "SensorCfg",
    "StereoCamera",
    "StereoCameraCfg",
    "StereoDepthCfg",
    "Tactile",
    "TactileCfg",
    "ViewFlags",
    "register_sensor",
]
