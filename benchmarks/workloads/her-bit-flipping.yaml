name: her-bit-flipping
env: benchmarks.envs.tasks:BitFlipping-v0
env_kwargs: {n_bits: 10}
algorithm: dqn
steps: 20000
hyperparameters:
  {policy: MultiInputPolicy, replay_buffer_class: HerReplayBuffer, net_arch: [64, 64], learning_rate: 1.0e-3,
   gamma: 0.95, target_update_interval: 500}
