# `make learning ARGS=--sde` uses RL Zoo's settings for state-dependent exploration, with fewer steps, and a smaller
# batch for SAC.
- env: Pendulum-v1
  algorithm: ppo
  steps: 81920
  hyperparameters: {n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 1e-3, use_sde: true, sde_sample_freq: 4}
- env: Pendulum-v1
  algorithm: a2c
  steps: 256000
  hyperparameters:
    {normalize: true, n_envs: 8, n_steps: 8, gae_lambda: 0.9, vf_coef: 0.4, gamma: 0.9, learning_rate: lin_7e-4,
     use_sde: true, log_std_init: -2, ortho_init: false}
- env: MountainCarContinuous-v0
  algorithm: sac
  steps: 16000
  hyperparameters:
    {buffer_size: 50000, batch_size: 128, ent_coef: 0.1, train_freq: 32, gradient_steps: 32, gamma: 0.9999, tau: 0.01,
     learning_starts: 0, use_sde: true, log_std_init: -3.67, net_arch: [64, 64]}
