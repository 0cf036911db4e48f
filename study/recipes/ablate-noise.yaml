# Which kinds of noise hurt most, and which does pretraining resist? On digits at a rate of 40%.
# Command: noisestudy run ablate-noise
# Cost: 36 runs and 2 encoders; under 10 minutes on 2 cores.
name: ablate-noise
base:
  data: digits
  epochs: 15
axes:
  noise:
    none: {}
    symmetric: {noise: {kind: symmetric, rate: 0.4}}
    asymmetric: {noise: {kind: asymmetric, rate: 0.4}}
    pair: {noise: {kind: pair, rate: 0.4}}
    instance: {noise: {kind: instance, rate: 0.4}}
    symmetric + corruption: {noise: {kind: symmetric, rate: 0.4, corruption: 1}}
  variant:
    CE: {}
    SimCLR + ELR: {method: elr, pretrain: {epochs: 60}}
seeds: [0, 1, 2]
table: {baseline: {variant: CE}}
