title: CameraGrasp
summary: Choose a gripper's angle from a camera, and its force from a scale. 10 is perfect, and either alone earns 5.
env: triga/CameraGrasp-v0
specs:
  ppo:
    steps: 10240
    hyperparameters: {n_envs: 8, n_steps: 32, n_epochs: 4, learning_rate: lin_5e-4, gamma: 0, max_grad_norm: 10}
  sac:
    steps: 4000
    hyperparameters:
      cnn: small
      cnn_output_dim: 32
      net_arch: [64]
      n_envs: 4
      batch_size: 32
      learning_starts: 500
      learning_rate: 2e-3
      gamma: 0
      ent_coef: 0.1
