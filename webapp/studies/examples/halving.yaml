spec:
$spec
search:
  learning_rate: {low: 1e-5, high: 1e-2, log: true}
  gamma: [0.9, 0.98, 0.99, 0.999]
method: random
trials: 27
seeds: 2
halving: {factor: 3, rungs: 3}   # 27 trials get a ninth of the steps, 9 a third, and 3 all
budget: {time: 1h}
