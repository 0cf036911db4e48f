# Does a larger pretrained network resist noise better? Xue et al.'s Table 2 in small, on Fashion-MNIST.
# Command: noisestudy run fashion-network
# Cost: 24 to 72 runs and 3 encoders; under 15 minutes on 2 cores. Width 1 is shared with fashion-mnist.
name: fashion-network
base:
  data: {dataset: fashion_mnist, limit: 2000, validation: 0.2}
  network: {name: convnet4, size: 14}
  augment: none
  method: mixup
  pretrain: {epochs: 100}
  epochs: 20
axes:
  network.width: [0.5, 1, 2]
  noise:
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
seeds: {looks: [4, 12], margin: 1}
table: {extras: [last], baseline: {network.width: 0.5}}
