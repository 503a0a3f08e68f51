spec:
$spec
steps:
  first: {do: train, seeds: 3}
  gently: {do: continue, from: first, steps: $steps, set: {learning_rate: 3e-5}}
  before: {do: evaluate, from: first}
  after: {do: evaluate, from: gently}
  film: {do: video, from: gently}
