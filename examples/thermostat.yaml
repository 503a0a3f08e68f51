# Three seeds of DQN on the thermostat. It needs --env-module examples/thermostat.py
name: thermostat
env: Thermostat-v0
env_kwargs: {leak: 0.05}
algorithm: dqn
steps: 20_000
seeds: [1, 2, 3]
hyperparameters:
  learning_rate: 1e-3
  gamma: 0.9
  train_freq: 1
  target_update_interval: 500
