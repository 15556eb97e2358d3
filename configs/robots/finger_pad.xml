<!-- An unseen pad, 40 mm long along Y, to attach to a finger that its file gives nothing to collide with. -->
<mujoco model="finger_pad">
  <worldbody>
    <body name="pad">
      <geom name="pad" type="box" size="0.003 0.02 0.005" group="3" condim="4" friction="1.2 0.01" solref="0.01"/>
    </body>
  </worldbody>
</mujoco>
