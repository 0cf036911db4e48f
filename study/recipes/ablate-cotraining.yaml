# What do a second network and the ensemble add to RRL and DivideMix? On digits at 60% noise.
# Command: noisestudy run ablate-cotraining
# Cost: 9 runs; under 10 minutes on 2 cores.
name: ablate-cotraining
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  method: {name: rrl, networks: 2}
  ensemble: true
  epochs: 15
ablate:                      # each row is set against the first, and against the one before
  adding:
    co-training: {method.networks: 1}
    ensemble: {ensemble: false}   # the last two rows share their runs
  full: with co-training + ensemble
axes:
  variant: {RRL: {}, DivideMix: {method: dividemix}}
exclude: [{ablation: none, variant: DivideMix}]   # it cannot train without its second network
seeds: [0, 1, 2]
