{name: ppo-dict, env: Glimpse-v0, algorithm: ppo, steps: 8, backend: torch, evaluation: {every: 0, episodes: 2, videos: 1}, hyperparameters: {n_steps: 4, batch_size: 4, n_epochs: 1, net_arch: [2]}}
