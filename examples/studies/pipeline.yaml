# A pipeline that tunes PPO, trains the best settings on ten seeds, and evaluates and films them.
name: ppo-study
spec: {env: CartPole-v1, algorithm: ppo, steps: 20_000}
steps:
  tune: {do: sweep, search: {learning_rate: {low: 1e-5, high: 1e-2, log: true}}, trials: 12, confirm: 0}
  rerun: {do: train, from: tune, seeds: 10}
  judge: {do: evaluate, from: rerun, episodes: 50}
  film: {do: video, from: rerun}
