# Acrobot: Swing a two-link arm above a line. Above −100 is good.
# The settings are RL Baselines3 Zoo's.
name: acrobot-dqn
env: Acrobot-v1
algorithm: dqn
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
