# CartPole: Balance a pole. 500 is a perfect score.
# The settings are RL Baselines3 Zoo's.
name: cartpole-dqn
env: CartPole-v1
algorithm: dqn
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
