# Does a larger pretrained network resist noise better? Xue et al.'s Table 2 in small, on Fashion-MNIST.
# Command: noisestudy run fashion-network
# Cost: 18 runs and 3 encoders; under 15 minutes on 2 cores. A third of it is shared with fashion-mnist.
name: fashion-network
base:
  data: {dataset: fashion_mnist, limit: 5000, validation: 0.2}
  augment: {pad: 0, flip: false}
  method: mixup
  pretrain: {epochs: 50}
  epochs: 15
axes:
  network.width: [0.5, 1, 2]
  noise:
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
seeds: [0, 1, 2]
table: {baseline: {network.width: 0.5}}
