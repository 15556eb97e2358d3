<!-- A 12.6 kg quadruped with 0.21 m leg segments. X is forward, Y is left. Drives come from the config. -->
<mujoco model="quadruped">
  <compiler angle="radian"/>

  <default>
    <joint axis="0 1 0" armature="0.01" damping="0.05" actuatorfrcrange="-24 24"/>
    <!-- Links collide with the world and with objects, but not with each other. -->
    <geom contype="1" conaffinity="0" rgba="0.25 0.27 0.3 1"/>
    <default class="abduction">
      <joint axis="1 0 0" range="-0.8 0.8"/>
    </default>
    <default class="swing">
      <joint range="-0.7 3"/>
    </default>
    <default class="knee">
      <joint range="-2.7 -0.6" actuatorfrcrange="-35 35"/>
    </default>
    <default class="motor">
      <geom type="cylinder" size="0.045 0.02" zaxis="0 1 0" mass="0.7" contype="0"/>
    </default>
    <default class="thigh">
      <geom type="capsule" size="0.018" fromto="0 0 0 0 0 -0.2" mass="0.25" rgba="0.9 0.55 0.15 1"/>
    </default>
    <default class="calf">
      <geom type="capsule" size="0.011" fromto="0 0 0 0 0 -0.17" mass="0.15"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" mass="0.05" friction="0.8" rgba="0.08 0.08 0.08 1"/>
    </default>
  </default>

  <worldbody>
    <body name="trunk" pos="0 0 0.45">
      <freejoint/>
      <geom type="box" size="0.2 0.06 0.05" mass="5.2" rgba="0.9 0.55 0.15 1"/>
      <site name="head" pos="0.2 0 0"/>
      <body name="front_left_hip" pos="0.19 0.05 0">
        <joint name="front_left_abduction" class="abduction"/>
        <geom class="motor" pos="0 0.02 0"/>
        <body name="front_left_thigh" pos="0 0.08 0">
          <joint name="front_left_swing" class="swing"/>
          <geom class="motor"/>
          <geom class="thigh"/>
          <body name="front_left_calf" pos="0 0 -0.21">
            <joint name="front_left_knee" class="knee"/>
            <geom class="calf"/>
            <body name="front_left_foot" pos="0 0 -0.21">
              <geom class="foot"/>
            </body>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.19 -0.05 0">
        <joint name="front_right_abduction" class="abduction"/>
        <geom class="motor" pos="0 -0.02 0"/>
        <body name="front_right_thigh" pos="0 -0.08 0">
          <joint name="front_right_swing" class="swing"/>
          <geom class="motor"/>
          <geom class="thigh"/>
          <body name="front_right_calf" pos="0 0 -0.21">
            <joint name="front_right_knee" class="knee"/>
            <geom class="calf"/>
            <body name="front_right_foot" pos="0 0 -0.21">
              <geom class="foot"/>
            </body>
          </body>
        </body>
      </body>
      <body name="rear_left_hip" pos="-0.19 0.05 0">
        <joint name="rear_left_abduction" class="abduction"/>
        <geom class="motor" pos="0 0.02 0"/>
        <body name="rear_left_thigh" pos="0 0.08 0">
          <joint name="rear_left_swing" class="swing"/>
          <geom class="motor"/>
          <geom class="thigh"/>
          <body name="rear_left_calf" pos="0 0 -0.21">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="calf"/>
            <body name="rear_left_foot" pos="0 0 -0.21">
              <geom class="foot"/>
            </body>
          </body>
        </body>
      </body>
      <body name="rear_right_hip" pos="-0.19 -0.05 0">
        <joint name="rear_right_abduction" class="abduction"/>
        <geom class="motor" pos="0 -0.02 0"/>
        <body name="rear_right_thigh" pos="0 -0.08 0">
          <joint name="rear_right_swing" class="swing"/>
          <geom class="motor"/>
          <geom class="thigh"/>
          <body name="rear_right_calf" pos="0 0 -0.21">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="calf"/>
            <body name="rear_right_foot" pos="0 0 -0.21">
              <geom class="foot"/>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <keyframe>
    <key name="standing" qpos="0 0 0.314  1 0 0 0  0 0.9 -1.6  0 0.9 -1.6  0 0.9 -1.6  0 0.9 -1.6"/>
  </keyframe>
</mujoco>
