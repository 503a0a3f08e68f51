# RL Zoo's settings for recurrent PPO on PendulumNoVel-v1.
name: pendulum-no-velocity
env: Pendulum-v1
wrappers: [MaskVelocityWrapper]
algorithm: ppo_lstm
steps: 100000
hyperparameters:
  {normalize: true, n_envs: 4, n_steps: 1024, gamma: 0.9, learning_rate: 1e-3, use_sde: true, sde_sample_freq: 4,
   ortho_init: false, activation_fn: relu, lstm_hidden_size: 64, net_arch: {pi: [64], vf: [64]}}
