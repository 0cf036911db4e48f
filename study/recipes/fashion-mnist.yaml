# Four methods with and without SimCLR, on 10,000 Fashion-MNIST images at 80% noise.
# Command: noisestudy run fashion-mnist
# Cost: 24 runs and 1 encoder; under 20 minutes on 2 cores. It downloads 30 MB unless the files are there.
name: fashion-mnist
base:
  data: {dataset: fashion_mnist, limit: 10000}
  noise: {kind: symmetric, rate: 0.8}
  epochs: 12
axes:
  method: [ce, mixup, elr, probe]
  start:
    scratch: {}
    SimCLR: {pretrain: {epochs: 30}}
seeds: [0, 1, 2]
table: {rows: [method], columns: [start], baseline: {start: scratch}}
