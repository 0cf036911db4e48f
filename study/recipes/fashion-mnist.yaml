# Does pretraining help? Xue et al.'s Table 1 in small, on 2,000 Fashion-MNIST images.
# Command: noisestudy run fashion-mnist
# Cost: 96 to 576 runs and 1 encoder; under 30 minutes on 2 cores. It downloads 30 MB unless the files are there.
name: fashion-mnist
base:
  # With few images and no random views, cross-entropy memorises most wrong labels within these epochs.
  data: {dataset: fashion_mnist, limit: 2000, validation: 0.2}
  network: {name: convnet4, size: 14}
  augment: none
  epochs: 20
axes:
  method: [ce, mixup, elr, crust]
  start:
    scratch: {}
    SimCLR: {pretrain: {epochs: 100}}
  noise:
    sym 20: {noise: {kind: symmetric, rate: 0.2}}
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
adjust:
  - {where: {method: elr}, set: {optim.cycles: 1, optim.floor: 0}}   # one cosine, as CE has
seeds: {looks: [4, 12, 24], margin: 1}
table: {extras: [last], rows: [method, start], columns: [noise], baseline: {start: scratch}}
