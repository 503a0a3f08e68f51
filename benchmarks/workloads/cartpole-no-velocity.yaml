# RL Zoo's settings for recurrent PPO on CartPoleNoVel-v1.
name: cartpole-no-velocity
env: CartPole-v1
wrappers: [MaskVelocityWrapper]
algorithm: ppo_lstm
steps: 100000
hyperparameters:
  {normalize: true, n_envs: 8, n_steps: 32, batch_size: 256, gae_lambda: 0.8, gamma: 0.98, n_epochs: 20,
   learning_rate: lin_1e-3, clip_range: lin_0.2, ortho_init: false, activation_fn: relu, lstm_hidden_size: 64,
   net_arch: {pi: [64], vf: [64]}}
