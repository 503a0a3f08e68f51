# A sweep of PPO's learning rate and discount, with successive halving.
name: tune-ppo
spec:
  env: CartPole-v1
  algorithm: ppo
  steps: 27_000
  hyperparameters: {n_steps: 500, batch_size: 50}
search:
  learning_rate: {low: 1e-5, high: 1e-2, log: true}
  gamma: [0.9, 0.98, 0.99, 0.999]
trials: 18
seeds: 2
halving: true
