spec:
$spec
search:
  learning_rate: {low: 1e-4, high: 1e-2, log: true, points: 3}
  net_arch: [[32, 32], [64, 64]]
method: grid
seeds: 3
