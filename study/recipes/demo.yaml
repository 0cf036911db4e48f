# Does contrastive pretraining resist label noise? On 8x8 digits, with nothing to download.
# Command: noisestudy run demo
# Cost: 64 runs and 1 encoder; under 5 minutes on 2 cores.
name: demo
base:
  # At 80% noise a held-out label says little, so choosing by them takes a large share.
  data: {dataset: digits, validation: 0.25}
  network: convnet4
  noise: {kind: symmetric, rate: 0.8}
  epochs: 16
axes:
  variant:
    CE: {}
    ELR: {method: {name: elr}}
    SimCLR + CE: {pretrain: {epochs: 100}}
    SimCLR + ELR: {method: {name: elr}, pretrain: {epochs: 100}}
  noise.rate: [0.2, 0.8]
seeds: [0, 1, 2]
search:
  trials: 5
  space: {optim.lr: {log: [0.003, 0.1]}}
  asha: {grace: 0.25, reduction: 3}
table: {rows: [variant], columns: [noise.rate], baseline: {variant: CE}}
