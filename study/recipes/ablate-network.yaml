# Does a larger network resist noise better, with and without SimCLR? On digits at 60% noise.
# Command: noisestudy run ablate-network
# Cost: 24 runs and 4 encoders; under 10 minutes on 2 cores.
name: ablate-network
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  method: mixup
  optim: {lr: 0.02}
  pretrain: {epochs: 30}
  epochs: 12
ablate:
  adding: {SimCLR: {pretrain: none}}
  full: with SimCLR
axes:
  network:
    convnet4 at half width: {network: {name: convnet4, width: 0.5}}
    convnet4: {network: convnet4}
    resnet8: {network: resnet8}
    resnet14: {network: resnet14}
seeds: [0, 1, 2]
table:
  rows: [network, ablation]
  compare: [[convnet4, convnet4 at half width], [resnet14, resnet8]]   # what width adds, and depth
