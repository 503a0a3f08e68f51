# The settings are RL Baselines3 Zoo's.
title: MountainCar
summary: Rock a weak car up a hill. −200 means that it never got there.
env: MountainCar-v0
specs:
  ppo:
    steps: 1000000
    hyperparameters: {normalize: true, n_envs: 16, n_steps: 16, gae_lambda: 0.98, n_epochs: 4}
  dqn:
    steps: 120000
    hyperparameters:
      learning_rate: 4e-3
      net_arch: [256, 256]
      batch_size: 128
      buffer_size: 10000
      learning_starts: 1000
      gamma: 0.98
      train_freq: 16
      gradient_steps: 8
      target_update_interval: 600
      exploration_fraction: 0.2
      exploration_final_eps: 0.07
