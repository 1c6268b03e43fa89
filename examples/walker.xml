<!-- A planar walker, with the proportions of Erez, Tassa and Todorov's, which Gymnasium's Walker2d has too. -->
<mujoco model="walker">
  <option integrator="RK4" timestep="0.002"/>
  <default>
    <joint axis="0 -1 0" armature="0.01" damping="0.1" limited="true"/>
    <geom type="capsule" conaffinity="0" friction="0.9 0.1 0.1"/>
    <motor ctrllimited="true" ctrlrange="-1 1" gear="100"/>
    <default class="free"><joint armature="0" damping="0" limited="false"/></default>
  </default>
  <worldbody>
    <geom type="plane" size="40 40 1" conaffinity="1" friction="0.7 0.1 0.1"/>
    <body name="torso" pos="0 0 1.25">
      <joint name="forward" class="free" type="slide" axis="1 0 0"/>
      <joint name="height" class="free" type="slide" axis="0 0 1" ref="1.25"/>
      <joint name="pitch" class="free" axis="0 1 0"/>
      <geom fromto="0 0 0.2 0 0 -0.2" size="0.05"/>
      <body pos="0 0 -0.2">
        <joint name="right_hip" range="-150 0"/>
        <geom fromto="0 0 0 0 0 -0.45" size="0.05"/>
        <body pos="0 0 -0.45">
          <joint name="right_knee" range="-150 0"/>
          <geom fromto="0 0 0 0 0 -0.5" size="0.04"/>
          <body pos="0 0 -0.5">
            <joint name="right_ankle" range="-45 45"/>
            <geom fromto="0 0 0 0.2 0 0" size="0.06" friction="1.9 0.1 0.1"/>
          </body>
        </body>
      </body>
      <body pos="0 0 -0.2">
        <joint name="left_hip" range="-150 0"/>
        <geom fromto="0 0 0 0 0 -0.45" size="0.05"/>
        <body pos="0 0 -0.45">
          <joint name="left_knee" range="-150 0"/>
          <geom fromto="0 0 0 0 0 -0.5" size="0.04"/>
          <body pos="0 0 -0.5">
            <joint name="left_ankle" range="-45 45"/>
            <geom fromto="0 0 0 0.2 0 0" size="0.06" friction="1.9 0.1 0.1"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="right_hip"/>
    <motor joint="right_knee"/>
    <motor joint="right_ankle"/>
    <motor joint="left_hip"/>
    <motor joint="left_knee"/>
    <motor joint="left_ankle"/>
  </actuator>
</mujoco>
