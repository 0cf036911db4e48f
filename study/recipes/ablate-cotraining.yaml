# What do a second network and the ensemble add to RRL and DivideMix? On digits at 60% noise.
# Command: noisestudy run ablate-cotraining
# Cost: 12 runs; under 15 minutes on 2 cores.
name: ablate-cotraining
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  method: {name: rrl, networks: 2}
  epochs: 15
ablate:
  adding: {co-training: {method.networks: 1}}
  full: with co-training
axes:
  variant: {RRL: {}, DivideMix: {method: dividemix}}
  prediction:                # without co-training, the ensemble trains two networks apart
    one network: {ensemble: false}
    ensemble: {ensemble: true}
exclude: [{ablation: none, variant: DivideMix}]   # it cannot train without its second network
seeds: [0, 1, 2]
table:
  rows: [variant, ablation]
  compare: [[ensemble, one network]]
