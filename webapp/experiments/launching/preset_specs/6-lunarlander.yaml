# The settings are RL Baselines3 Zoo's.
title: LunarLander
summary: Land between the flags. 200 is a success.
extra: box2d
env: LunarLander-v3
specs:
  ppo:
    steps: 1000000
    hyperparameters: {n_envs: 16, n_steps: 1024, n_epochs: 4, gamma: 0.999, gae_lambda: 0.98, ent_coef: 0.01}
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
