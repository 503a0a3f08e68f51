# Double DQN on CartPole.
name: cartpole
env: CartPole-v1
algorithm: dqn
steps: 100_000
hyperparameters:
  learning_rate: lin_1e-3
  batch_size: 64
  train_freq: 1
  target_update_interval: 500
  double_q: true
evaluation: {every: 5000, episodes: 10}
