# PPO with RL Zoo's Atari settings, on the smaller network, which suits a CPU. It needs the atari extra.
name: pong
env: PongNoFrameskip-v4
algorithm: ppo
steps: 2000000
log_every: 8192
evaluation: {episodes: 3}
hyperparameters:
  cnn: small
  n_envs: 8
  n_steps: 128
  n_epochs: 4
  batch_size: 256
  learning_rate: lin_2.5e-4
  clip_range: lin_0.1
  ent_coef: 0.01
