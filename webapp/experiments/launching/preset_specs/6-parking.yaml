# The settings are RL Baselines3 Zoo's for TQC, with a later first update, and networks and a batch that suit a CPU.
title: Parking
summary: >-
  Park in the given space, with hindsight experience replay.
  A worker needs "pip install highway-env", and the option "--env-module highway_env".
env: parking-v0
specs:
  sac: &parking
    steps: 100000
    hyperparameters:
      replay_buffer_class: HerReplayBuffer
      replay_buffer_kwargs: {goal_selection_strategy: episode}
      net_arch: [256, 256]
      learning_rate: 1.5e-3
      gamma: 0.98
      learning_starts: 1000
  tqc: *parking
