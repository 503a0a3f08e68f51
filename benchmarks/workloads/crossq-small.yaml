name: crossq-small
env: Pendulum-v1
algorithm: crossq
steps: 10000
hyperparameters: {net_arch: [64, 64], batch_size: 100, learning_rate: 1.0e-3}
