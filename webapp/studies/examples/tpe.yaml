spec:
$spec
search:
  learning_rate: {low: 1e-5, high: 1e-2, log: true}
  gamma: [0.9, 0.98, 0.99, 0.999]
method: tpe   # or random
trials: 24
seeds: 2      # for each trial
confirm: 5    # fresh seeds for the winner
