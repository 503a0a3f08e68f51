# PPO's and A2C's settings are RL Baselines3 Zoo's. Its DQN reaches 500 too, but often falls back.
title: CartPole
summary: Balance a pole. 500 is a perfect score.
env: CartPole-v1
specs:
  dqn:
    steps: 100000
    hyperparameters:
      learning_rate: lin_1e-3
      batch_size: 64
      learning_starts: 1000
      train_freq: 2
      n_steps: 5
      double_q: true
      target_update_interval: 500
      exploration_final_eps: 0.01
    evaluation: {every: 5000}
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
