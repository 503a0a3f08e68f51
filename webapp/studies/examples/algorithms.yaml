spec:
$spec
steps:
  # These three take discrete actions. For continuous ones, put sac in place of dqn.
  ppo: {do: train, seeds: 5, set: {algorithm: ppo, hyperparameters: {}}}
  a2c: {do: train, seeds: 5, set: {algorithm: a2c, hyperparameters: {}}}
  dqn: {do: train, seeds: 5, set: {algorithm: dqn, hyperparameters: {}}}
  best: {do: pick, from: [ppo, a2c, dqn]}
  longer: {do: continue, from: best, steps: $steps}
  evaluate: {do: evaluate, from: longer}
