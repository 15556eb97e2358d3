<!-- A SCARA arm with a reach of 0.6 m: two level links, a quill that slides and turns, and a parallel gripper. -->
<mujoco model="scara">
  <compiler angle="radian"/>
  <option cone="elliptic" impratio="10"/>

  <default>
    <joint axis="0 0 1" armature="0.05" damping="0.5" range="-2.6 2.6" actuatorfrcrange="-60 60"/>
    <geom density="500" rgba="0.95 0.6 0.15 1"/>
    <position kp="600" kv="30" inheritrange="1"/>
    <default class="dark">
      <geom rgba="0.15 0.15 0.17 1"/>
    </default>
    <default class="finger">
      <joint type="slide" range="0 0.04" armature="0.2" damping="2" actuatorfrcrange="-20 20"/>
      <geom type="box" size="0.01 0.005 0.035" condim="4" friction="1.2 0.01" solref="0.01" rgba="0.15 0.15 0.17 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base">
      <geom class="dark" type="box" size="0.05 0.05 0.21" pos="0 0 0.21"/>
      <body name="upper_arm" pos="0 0 0.465">
        <joint name="shoulder"/>
        <geom type="capsule" size="0.04" fromto="0 0 0 0.3 0 0"/>
        <body name="forearm" pos="0.3 0 0.055">
          <joint name="elbow"/>
          <geom type="capsule" size="0.035" fromto="0 0 0 0.3 0 0"/>
          <body name="hand" pos="0.3 0 -0.12" gravcomp="1">
            <joint name="quill" type="slide" range="-0.3 0.05" actuatorfrcrange="-100 100"/>
            <joint name="wrist" range="-3.1 3.1"/>
            <geom type="capsule" size="0.012" fromto="0 0 0 0 0 0.46" rgba="0.75 0.75 0.78 1"/>
            <geom type="box" size="0.02 0.055 0.012" pos="0 0 -0.03"/>
            <geom class="dark" type="sphere" size="0.022"/>
            <site name="grasp" pos="0 0 -0.095" group="4"/>
            <body name="left_finger" pos="0 0.005 -0.075" childclass="finger" gravcomp="1">
              <joint name="left_finger" axis="0 1 0"/>
              <geom name="left_pad"/>
            </body>
            <body name="right_finger" pos="0 -0.005 -0.075" childclass="finger" gravcomp="1">
              <joint name="right_finger" axis="0 -1 0"/>
              <geom name="right_pad"/>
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
    <position name="shoulder" joint="shoulder"/>
    <position name="elbow" joint="elbow"/>
    <position name="quill" joint="quill" kp="4000" kv="150"/>
    <position name="wrist" joint="wrist" kp="200" kv="8"/>
    <position name="gripper" joint="left_finger" kp="800" kv="30"/>
  </actuator>

  <keyframe>
    <!-- The hand is 0.32 m in front of the base, half open. Its "grasp" site then has the base's axes. -->
    <key name="ready" qpos="-1 2 0 -1 0.02 0.02"/>
  </keyframe>
</mujoco>
