# The noise is RL Baselines3 Zoo's. The network is smaller than the Zoo's, and the run shorter.
title: MountainCarContinuous
summary: The same hill, and pushing has a price. Above 90 is good.
env: MountainCarContinuous-v0
specs:
  td3: &deterministic
    steps: 100000
    hyperparameters: {net_arch: [64, 64], noise_type: ornstein-uhlenbeck, noise_std: 0.5}
  ddpg: *deterministic
