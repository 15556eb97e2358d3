<!-- At full force it reaches x = 1 in ten control steps, for a return of about 2.9; at rest it earns 0. -->
<mujoco>
  <worldbody>
    <body pos="0 0 1">
      <joint name="x" type="slide" axis="1 0 0" damping="10"/>
      <geom size="0.1" mass="0.1"/>
    </body>
  </worldbody>
</mujoco>
