# sb3-contrib's defaults, whose critics are 1,024 wide. The run is too short to learn.
name: crossq-wide
env: Pendulum-v1
algorithm: crossq
steps: 220
