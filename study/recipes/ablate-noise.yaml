# Which kinds of noise hurt most, and which do SimCLR and ELR resist? On digits at a rate of 40%.
# Command: noisestudy run ablate-noise
# Cost: 54 runs and 2 encoders; under 10 minutes on 2 cores.
name: ablate-noise
base:
  data: digits
  pretrain: {epochs: 60}
  method: elr
  epochs: 15
ablate:
  adding:
    SimCLR: {pretrain: none}
    ELR: {method: ce}
  full: with SimCLR + ELR
axes:
  noise:
    clean: {}
    symmetric: {noise: {kind: symmetric, rate: 0.4}}
    asymmetric: {noise: {kind: asymmetric, rate: 0.4}}
    pair: {noise: {kind: pair, rate: 0.4}}
    instance: {noise: {kind: instance, rate: 0.4}}
    symmetric + corruption: {noise: {kind: symmetric, rate: 0.4, corruption: 1}}
seeds: [0, 1, 2]
table:
  compare:                   # what each kind of noise costs
    - [symmetric, clean]
    - [asymmetric, clean]
    - [pair, clean]
    - [instance, clean]
    - [symmetric + corruption, symmetric]
