# sb3-contrib's defaults, whose critics are 1,024 wide. The run is too short to learn.
name: crossq-wide
env: Pendulum-v1
algorithm: crossq
steps: 220
hyperparameters: {net_arch: {pi: [256, 256], qf: [1024, 1024]}, policy_delay: 3}
