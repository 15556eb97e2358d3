<!-- A 1 kg cart on a rail along X, with a 0.1 kg pole of 1 m. Nothing collides. -->
<mujoco model="cartpole">
  <compiler angle="radian"/>
  <default>
    <geom contype="0" conaffinity="0"/>
  </default>

  <worldbody>
    <body name="rail" pos="0 0 1.1">
      <geom type="capsule" size="0.035" fromto="-2 0 0 2 0 0" rgba="0.2 0.2 0.25 1"/>
      <body name="cart">
        <joint name="slide" type="slide" axis="1 0 0" range="-1.8 1.8" damping="0.05"/>
        <geom type="box" size="0.2 0.1 0.1" mass="1" rgba="0.1 0.25 0.8 1"/>
        <body name="pole" pos="0 -0.16 0">
          <joint name="hinge" axis="0 1 0" damping="0.002"/>
          <geom type="capsule" size="0.06" fromto="0 0 0 0 0 1" mass="0.1" rgba="0.95 0.2 0.1 1"/>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="force" joint="slide" ctrlrange="-10 10"/>
  </actuator>
</mujoco>
