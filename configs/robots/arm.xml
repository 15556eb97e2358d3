<!-- A six-joint arm with a reach of 0.7 m, and a parallel gripper whose right finger mirrors the left. -->
<mujoco model="arm">
  <compiler angle="radian"/>
  <option cone="elliptic" impratio="10"/>

  <default>
    <joint armature="0.05" damping="0.5" range="-3 3" actuatorfrcrange="-60 60"/>
    <!-- Links collide with the world and with objects, but not with each other. -->
    <geom contype="1" conaffinity="0" density="500" rgba="0.92 0.92 0.9 1"/>
    <position kp="600" kv="20" inheritrange="1"/>
    <!-- MJX cannot collide cylinders with boxes, so balls stand in for the hubs. -->
    <default class="bumper">
      <geom type="sphere" group="3" density="0"/>
    </default>
    <default class="hub">
      <geom type="cylinder" contype="0" zaxis="0 1 0" rgba="0.15 0.35 0.6 1"/>
    </default>
    <default class="finger">
      <joint type="slide" range="0 0.04" armature="0.2" damping="2" actuatorfrcrange="-20 20"/>
      <geom type="box" size="0.01 0.005 0.035" condim="4" friction="1.2 0.01" solref="0.01" rgba="0.15 0.15 0.17 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <geom type="cylinder" contype="0" size="0.08 0.03" pos="0 0 0.03" rgba="0.15 0.15 0.17 1"/>
      <body name="turret" pos="0 0 0.06" gravcomp="1">
        <joint name="joint_1" axis="0 0 1"/>
        <geom type="cylinder" contype="0" size="0.055 0.06" pos="0 0 0.06"/>
        <body name="upper_arm" pos="0 0 0.14" gravcomp="1">
          <joint name="joint_2" axis="0 1 0" range="-1.8 1.8"/>
          <geom class="hub" size="0.055 0.065"/>
          <geom class="bumper" size="0.055"/>
          <geom type="capsule" size="0.04" fromto="0 0 0 0 0 0.35"/>
          <body name="forearm" pos="0 0 0.35" gravcomp="1">
            <joint name="joint_3" axis="0 1 0" range="-0.2 2.7"/>
            <geom class="hub" size="0.047 0.055"/>
            <geom class="bumper" size="0.047"/>
            <geom type="capsule" size="0.033" fromto="0 0 0 0 0 0.2"/>
            <body name="wrist_roll" pos="0 0 0.2" gravcomp="1">
              <joint name="joint_4" axis="0 0 1"/>
              <geom type="capsule" size="0.028" fromto="0 0 0 0 0 0.15"/>
              <body name="wrist_pitch" pos="0 0 0.15" gravcomp="1">
                <joint name="joint_5" axis="0 1 0" range="-2 2"/>
                <geom class="hub" size="0.035 0.04"/>
                <geom class="bumper" size="0.035"/>
                <body name="hand" pos="0 0 0.05" gravcomp="1">
                  <joint name="joint_6" axis="0 0 1"/>
                  <geom type="cylinder" contype="0" size="0.025 0.02"/>
                  <geom type="box" size="0.02 0.055 0.012" pos="0 0 0.03"/>
                  <site name="grasp" pos="0 0 0.095" euler="0 3.14159265 0" group="4"/>
                  <body name="left_finger" pos="0 0.005 0.075" childclass="finger" gravcomp="1">
                    <joint name="left_finger" axis="0 1 0"/>
                    <geom name="left_pad"/>
                  </body>
                  <body name="right_finger" pos="0 -0.005 0.075" childclass="finger" gravcomp="1">
                    <joint name="right_finger" axis="0 -1 0"/>
                    <geom name="right_pad"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint joint1="right_finger" joint2="left_finger" solref="0.01"/>
  </equality>

  <actuator>
    <position name="joint_1" joint="joint_1"/>
    <position name="joint_2" joint="joint_2"/>
    <position name="joint_3" joint="joint_3"/>
    <position name="joint_4" joint="joint_4"/>
    <position name="joint_5" joint="joint_5"/>
    <position name="joint_6" joint="joint_6"/>
    <position name="gripper" joint="left_finger" kp="800" kv="30"/>
  </actuator>

  <keyframe>
    <!-- The hand points down over the table, half open. Its "grasp" site then has the arena's axes. -->
    <key name="ready" qpos="0 0.4 1.6 0 1.14159265 0 0.02 0.02"/>
  </keyframe>
</mujoco>
