# Whole curves for 32 optimizer settings, to see how early the good ones show under label noise. On digits.
# Command: noisestudy run asha-curves
# Cost: 384 runs; under 20 minutes on 2 cores.
name: asha-curves
base:
  data: {dataset: digits, validation: 0.25}
  noise: {kind: symmetric}
  epochs: 20
axes:   # the two optimizer axes span what `space: default` searches
  optim.lr: [0.003, 0.006, 0.011, 0.022, 0.042, 0.08, 0.16, 0.3]
  optim.weight_decay: [1e-5, 1e-4, 1e-3, 1e-2]
  method: [ce, elr]
  noise.rate: [0.4, 0.8]
seeds: [0, 1, 2]
table: {rows: [optim.lr, optim.weight_decay], columns: [method, noise.rate]}
