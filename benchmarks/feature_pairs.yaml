# `make learning ARGS=--features` trains recurrent PPO, HER, TQC, CrossQ and MultiInputPolicy on two tasks each.
# The first pair has RL Zoo's settings for CartPoleNoVel-v1, with half of its steps.
- env: CartPole-v1
  wrappers: [MaskVelocityWrapper]
  algorithm: ppo_lstm
  steps: 51200
  hyperparameters:
    {normalize: true, n_envs: 8, n_steps: 32, batch_size: 256, gae_lambda: 0.8, gamma: 0.98, n_epochs: 20,
     learning_rate: lin_1e-3, clip_range: lin_0.2, ortho_init: false, activation_fn: relu, lstm_hidden_size: 64,
     net_arch: {pi: [64], vf: [64]}}
- env: popgym:popgym-RepeatPreviousEasy-v0
  algorithm: ppo_lstm
  steps: 30720
  hyperparameters:
    {n_envs: 8, n_steps: 32, batch_size: 128, gamma: 0.5, gae_lambda: 0.5, n_epochs: 4, learning_rate: 5e-3,
     lstm_hidden_size: 32, net_arch: [32]}
- env: benchmarks.envs.tasks:BitFlipping-v0
  env_kwargs: {n_bits: 15}
  algorithm: dqn
  steps: 8000
  hyperparameters:
    {policy: MultiInputPolicy, replay_buffer_class: HerReplayBuffer,
     replay_buffer_kwargs: {n_sampled_goal: 4, goal_selection_strategy: future}, net_arch: [128], learning_rate: 2e-3,
     batch_size: 128, gamma: 0.9, train_freq: 2, target_update_interval: 200, exploration_final_eps: 0.1}
- env: gymnasium_robotics:PointMaze_Open-v3
  env_kwargs: {max_episode_steps: 100}
  algorithm: sac
  steps: 10000
  hyperparameters:
    {policy: MultiInputPolicy, replay_buffer_class: HerReplayBuffer,
     replay_buffer_kwargs: {n_sampled_goal: 4, goal_selection_strategy: future}, net_arch: [64, 64], learning_rate: 2e-3,
     batch_size: 128, gamma: 0.95, tau: 0.02, train_freq: 2, learning_starts: 1000, ent_coef: auto_0.1}
- &pendulum
  env: Pendulum-v1
  algorithm: tqc
  steps: 4000
  hyperparameters: &small {net_arch: [64, 64], batch_size: 100, gamma: 0.98, learning_rate: 2e-3}
- &inverted_pendulum
  env: InvertedPendulum-v5
  env_kwargs: {max_episode_steps: 200}
  algorithm: tqc
  steps: 3000
  hyperparameters: {<<: *small, ent_coef: auto_0.1, gamma: 0.95, tau: 0.2, learning_rate: 3e-3}
- {<<: *pendulum, algorithm: crossq}
- {<<: *inverted_pendulum, algorithm: crossq, hyperparameters: {<<: *small, ent_coef: auto_0.1}}
- env: benchmarks.envs.tasks:CameraReach-v0
  algorithm: ppo
  steps: 10240
  hyperparameters:
    {policy: MultiInputPolicy, n_envs: 8, n_steps: 64, batch_size: 64, n_epochs: 4, gamma: 0.5, gae_lambda: 0.5,
     learning_rate: 1e-3}
- env: benchmarks.envs.tasks:CameraReachContinuous-v0
  algorithm: sac
  steps: 3000
  hyperparameters:
    {policy: MultiInputPolicy, net_arch: [64, 64], buffer_size: 3000, batch_size: 32, gamma: 0.3, tau: 0.02,
     train_freq: 2, learning_starts: 600, learning_rate: 1e-3, ent_coef: auto_0.1,
     features_extractor_kwargs: {cnn_output_dim: 32}}
