# What do pretraining and a robust loss add under label noise? On 8x8 digits, with nothing to download.
# Command: noisestudy run demo
# Cost: 48 to 72 runs and 1 encoder; under 3 minutes on 2 cores.
name: demo
base:
  # Under heavy noise a held-out label says little, so choosing by them takes a large share.
  data: {dataset: digits, validation: 0.25}
  network: convnet4
  noise: {kind: symmetric, rate: 0.7}
  pretrain: {epochs: 60, optim: {lr: 0.003, schedule: cosine}}
  method: elr
  epochs: 12
ablate:                      # the first row has neither part: cross-entropy from scratch
  adding:
    SimCLR: {pretrain: none}
    ELR: {method: ce}
  full: with SimCLR + ELR
axes:
  noise.rate: [0.5, 0.7]
search:                      # every cell gets its own learning rate
  trials: 4
  space: {optim.lr: {log: [0.01, 0.05]}}
  asha: {grace: 0.25, reduction: 3}
seeds: {looks: [4, 8], margin: 1}   # a row gets 8 seeds only if 4 give no verdict
