# The double DQN of WORL-RTGS. `make scheduler-weights` trains it, on generated graphs only.
name: scheduling
env: Scheduling-v0
algorithm: dqn
steps: 2_000_000
hyperparameters:
  double_q: true
  net_arch: [32, 32]
  gamma: 0.5
  learning_rate: lin_1e-3
  batch_size: 256
  buffer_size: 1_000_000
  learning_starts: 20_000
  train_freq: 4
  target_update_interval: 5000
  exploration_fraction: 0.2
  exploration_final_eps: 0.2
evaluation: {every: 200_000, episodes: 500, videos: 1}
