# The settings are RL Baselines3 Zoo's.
title: CartPole
summary: Balance a pole. 500 is a perfect score.
env: CartPole-v1
specs:
  dqn:
    steps: 50000
    hyperparameters:
      learning_rate: 2.3e-3
      net_arch: [256, 256]
      batch_size: 64
      buffer_size: 100000
      learning_starts: 1000
      train_freq: 256
      gradient_steps: 128
      target_update_interval: 10
      exploration_fraction: 0.16
      exploration_final_eps: 0.04
    evaluation: {every: 2500}
  ppo:
    steps: 100000
    hyperparameters:
      learning_rate: lin_1e-3
      clip_range: lin_0.2
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
  a2c:
    steps: 500000
    hyperparameters: {n_envs: 8}
