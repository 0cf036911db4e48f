# Whole curves of a small MLP for 60 optimizer settings: all that its default search could find. On digits.
# Command: noisestudy run search-curves
# Cost: 1440 runs; under 10 minutes on 2 cores.
name: search-curves
base:
  data: {dataset: digits, validation: 0.25}
  network: mlp
  augment: none
  noise: {kind: symmetric}
  epochs: 20
axes:   # the two optimizer axes span what `space: default` searches
  optim.lr: [0.003, 0.0046, 0.0069, 0.011, 0.016, 0.024, 0.037, 0.056, 0.085, 0.13, 0.2, 0.3]
  optim.weight_decay: [1e-5, 5.6e-5, 3.2e-4, 1.8e-3, 1e-2]
  noise.rate: [0.4, 0.7]
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
table: {rows: [optim.lr, optim.weight_decay], columns: [noise.rate]}
