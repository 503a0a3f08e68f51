spec:
$spec
steps:
  tune:
    do: sweep
    search:
      learning_rate: {low: 1e-5, high: 1e-2, log: true}
      gamma: [0.9, 0.98, 0.99, 0.999]
    trials: 16
    confirm: 0   # the next step does that
  rerun: {do: train, from: tune, seeds: 10}
  baseline: {do: train, seeds: 10}
  best: {do: pick, from: [rerun, baseline]}
  evaluate: {do: evaluate, from: best, episodes: 100}
  film: {do: video, from: best}
