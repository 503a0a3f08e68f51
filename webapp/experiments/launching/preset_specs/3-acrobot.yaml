# The settings are RL Baselines3 Zoo's.
title: Acrobot
summary: Swing a two-link arm above a line. Above −100 is good.
env: Acrobot-v1
specs:
  ppo:
    steps: 1000000
    hyperparameters: {normalize: true, n_envs: 16, n_steps: 256, gae_lambda: 0.94, n_epochs: 4}
  dqn:
    steps: 100000
    hyperparameters:
      learning_rate: 6.3e-4
      net_arch: [256, 256]
      batch_size: 128
      buffer_size: 50000
      learning_starts: 0
      gradient_steps: -1
      target_update_interval: 250
      exploration_fraction: 0.12
      exploration_final_eps: 0.1
  a2c:
    steps: 500000
    hyperparameters: {normalize: true, n_envs: 16}
