# These are RL Baselines3 Zoo's settings for CartPoleNoVel-v1.
title: CartPole without velocities
summary: The agent sees only positions, so it needs memory. 500 is a perfect score.
env: CartPole-v1
specs:
  ppo_lstm:
    steps: 100000
    wrappers: [MaskVelocityWrapper]
    hyperparameters:
      learning_rate: lin_1e-3
      clip_range: lin_0.2
      n_envs: 8
      n_steps: 32
      batch_size: 256
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.8
      normalize: true
      ortho_init: false
      activation_fn: relu
      lstm_hidden_size: 64
      net_arch: [64]
