title: BitFlipping
summary: Flip 15 bits to match a goal, with hindsight experience replay. A success rate near 1 is solved.
env: triga/BitFlipping-v0
specs:
  dqn:
    steps: 40000
    hyperparameters:
      replay_buffer_class: HerReplayBuffer
      net_arch: [128]
      learning_rate: 2e-3
      batch_size: 128
      gamma: 0.9
      target_update_interval: 200
