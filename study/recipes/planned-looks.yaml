# Seeds go only where the question is open: a large gain and a slight change, on digits at 80% noise.
# Command: noisestudy run planned-looks
# Cost: 9 to 36 runs and 1 encoder; under 5 minutes on 2 cores.
name: planned-looks
base:
  data: {dataset: digits, validation: 0.25}
  noise: {kind: symmetric, rate: 0.8}
  epochs: 16
axes:
  variant:
    CE: {}
    CE with less weight decay: {optim.weight_decay: 1e-4}
    SimCLR + ELR: {method: elr, pretrain: {epochs: 100}}
seeds: {looks: [3, 6, 12], margin: 1.0}
table: {baseline: {variant: CE}}
