# PPO's and DQN's settings are RL Baselines3 Zoo's, and A3C's those of Mnih et al. (2016).
family: Atari, from pixels
extra: atari
games:
  - {title: Pong, env: PongNoFrameskip-v4, summary: Return the ball. 21 is a perfect score.}
  - {title: Breakout, env: BreakoutNoFrameskip-v4, summary: Knock out the bricks. The first wall is worth 432.}
  - {title: Beam Rider, env: BeamRiderNoFrameskip-v4, summary: Clear each sector of saucers.}
  - {title: Q*bert, env: QbertNoFrameskip-v4, summary: Hop on every cube of the pyramid.}
  - {title: Seaquest, env: SeaquestNoFrameskip-v4, summary: Rescue divers before the oxygen runs out.}
  - {title: Space Invaders, env: SpaceInvadersNoFrameskip-v4, summary: Shoot them down before they land.}
specs:
  ppo:
    steps: 10000000
    evaluation: {episodes: 5}
    hyperparameters:
      cnn: nature
      n_envs: 8
      n_steps: 128
      n_epochs: 4
      batch_size: 256
      learning_rate: lin_2.5e-4
      clip_range: lin_0.1
      ent_coef: 0.01
  dqn:
    steps: 10000000
    evaluation: {episodes: 5}
    hyperparameters:
      cnn: nature
      buffer_size: 100000
      learning_starts: 100000
      target_update_interval: 1000
      exploration_final_eps: 0.01
  a3c:
    steps: 10000000
    evaluation: {episodes: 5}
    hyperparameters: {cnn: small, learning_rate: lin_7e-4}
