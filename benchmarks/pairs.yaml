# `make learning` trains each algorithm on two environments. A run is evaluated ten times, after whole rounds.
- env: CartPole-v1
  algorithm: dqn
  steps: 40960
  hyperparameters:
    {learning_rate: 2.3e-3, batch_size: 64, learning_starts: 1000, train_freq: 256, gradient_steps: 128,
     target_update_interval: 10, exploration_fraction: 0.16, exploration_final_eps: 0.04}
- env: Acrobot-v1
  algorithm: dqn
  steps: 30000
  hyperparameters:
    {learning_rate: 1e-3, batch_size: 128, n_envs: 2, train_freq: 2, n_steps: 3, target_update_interval: 250,
     exploration_fraction: 0.12, exploration_final_eps: 0.1}
- env: Pendulum-v1
  algorithm: ddpg
  steps: 10000
  hyperparameters: &pendulum {net_arch: [64, 64], batch_size: 100, gamma: 0.98, noise_type: normal, learning_rate: 2e-3}
- env: MountainCarContinuous-v0
  algorithm: ddpg
  steps: 32000
  hyperparameters: &hill
    {net_arch: [64, 64], batch_size: 100, learning_rate: 1e-3, n_envs: 4, learning_starts: 16000, n_steps: 10,
     noise_type: ornstein-uhlenbeck, noise_std: 1, normalize: {norm_reward: false}}
- {env: Pendulum-v1, algorithm: td3, steps: 10000, hyperparameters: *pendulum}
- {env: MountainCarContinuous-v0, algorithm: td3, steps: 32000, hyperparameters: *hill}
- env: Pendulum-v1
  algorithm: sac
  steps: 8000
  hyperparameters: {net_arch: [64, 64], batch_size: 100, learning_rate: 1e-3}
- env: MountainCarContinuous-v0
  algorithm: sac
  steps: 32000
  hyperparameters: {<<: *hill, ent_coef: auto_0.1}
- env: CartPole-v1
  algorithm: ppo
  steps: 25600
  hyperparameters:
    {learning_rate: lin_1e-3, clip_range: lin_0.2, n_envs: 8, n_steps: 32, batch_size: 256, n_epochs: 20,
     gamma: 0.98, gae_lambda: 0.8}
- env: Pendulum-v1
  algorithm: ppo
  steps: 81920
  hyperparameters: {learning_rate: 2e-3, n_envs: 8, n_steps: 256, batch_size: 128, gamma: 0.9, normalize: true}
- env: CartPole-v1
  algorithm: a2c
  steps: 40000
  hyperparameters: {n_envs: 8}
- env: Acrobot-v1
  algorithm: a2c
  steps: 64000
  hyperparameters: {n_envs: 16, normalize: true}
