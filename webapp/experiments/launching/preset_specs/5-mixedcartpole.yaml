title: MixedCartPole
summary: Balance a pole with mixed actions, a direction and a force that costs reward. Above 420 is good.
env: triga/MixedCartPole-v0
specs:
  ppo:
    steps: 100000
    hyperparameters: {n_envs: 8, n_steps: 256, batch_size: 256, learning_rate: lin_1e-3, gamma: 0.98}
