# RL Zoo's settings for CrossQ on Pendulum-v1, with a fifth of its steps.
name: crossq-zoo
env: Pendulum-v1
algorithm: crossq
steps: 4000
hyperparameters: {net_arch: [256, 256], policy_delay: 2}
