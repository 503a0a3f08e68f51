# The settings are RL Baselines3 Zoo's.
title: Pendulum
summary: Swing a pendulum up and hold it. Above −200 is good.
env: Pendulum-v1
specs:
  sac:
    steps: 20000
    hyperparameters: {learning_rate: 1e-3}
  tqc:
    steps: 20000
    hyperparameters: {learning_rate: 1e-3}
  crossq:
    steps: 20000
    hyperparameters: {policy_delay: 2, net_arch: [256, 256]}
  td3: &deterministic
    steps: 20000
    hyperparameters: {gamma: 0.98, buffer_size: 200000, learning_starts: 10000, noise_type: normal}
  ddpg: *deterministic
