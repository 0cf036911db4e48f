# Why does pretraining help? The spectra of Xue et al.'s theory, for a random and two pretrained networks on digits.
# Command: noisestudy run spectrum
# Cost: 9 runs and 2 encoders; under 5 minutes on 2 cores.
name: spectrum
base:
  data: digits
  noise: {kind: symmetric, rate: 0.8}
  epochs: 20
axes:
  start:
    random: {}
    brief SimCLR: {pretrain: {epochs: 10}}
    full SimCLR: {pretrain: {epochs: 100}}
seeds: [0, 1, 2]
theory:
  jacobian: {images: 200}
table: {baseline: {start: random}}
