spec:
$spec
search:
  learning_rate: {low: 1e-5, high: 1e-2, log: true}
  gamma: {low: 0.9, high: 0.999}
method: pbt
trials: 8     # the population
pbt: {rounds: 5, replace: 0.25}
