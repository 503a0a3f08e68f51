# The settings are RL Baselines3 Zoo's.
title: HalfCheetah
summary: Make a two-legged robot run. SAC, TQC and TD3 take hours.
extra: mujoco
env: HalfCheetah-v5
specs:
  ppo:
    steps: 1000000
    hyperparameters:
      learning_rate: 2.0633e-5
      net_arch: [256, 256]
      activation_fn: relu
      ortho_init: false
      log_std_init: -2
      normalize: true
      n_steps: 512
      n_epochs: 20
      gamma: 0.98
      gae_lambda: 0.92
      clip_range: 0.1
      ent_coef: 0.000401762
      vf_coef: 0.58096
      max_grad_norm: 0.8
  sac:
    steps: 1000000
    hyperparameters: {learning_starts: 10000}
  tqc:
    steps: 1000000
    hyperparameters: {learning_starts: 10000}
  td3:
    steps: 1000000
    hyperparameters: {learning_starts: 10000, noise_type: normal}
