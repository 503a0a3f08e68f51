# MountainCar: Rock a weak car up a hill. −200 means that it never got there.
# The settings are RL Baselines3 Zoo's.
name: mountaincar-dqn
env: MountainCar-v0
algorithm: dqn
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
