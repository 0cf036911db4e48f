# What do a second network and the ensemble add to RRL and DivideMix? On digits at 60% noise.
# Command: noisestudy run ablate-cotraining
# Cost: 9 runs; under 10 minutes on 2 cores.
name: ablate-cotraining
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  epochs: 15
axes:
  variant:   # rows that differ only in `ensemble` share their runs
    RRL: {method: rrl}
    RRL + co-training: {method: {name: rrl, networks: 2}}
    RRL + co-training + ensemble: {method: {name: rrl, networks: 2}, ensemble: true}
    DivideMix: {method: dividemix, ensemble: false}
    DivideMix + ensemble: {method: dividemix, ensemble: true}
seeds: [0, 1, 2]
table: {baseline: {variant: RRL}}
