title: NoisyPendulum
summary: Swing a pendulum up from noisy sensors, while the critics see its exact state. Above −300 is good.
env: triga/NoisyPendulum-v0
specs:
  sac:
    steps: 20000
    hyperparameters: {critic_only_keys: [state], learning_rate: 1e-3, gamma: 0.98, net_arch: [64, 64]}
