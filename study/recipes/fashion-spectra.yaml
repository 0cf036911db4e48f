# Do the spectra of Xue et al.'s Theorem 4.3 and Figure 2 appear? A random and twelve pretrained networks, on Fashion-MNIST.
# Command: noisestudy run fashion-spectra
# Cost: 39 runs and 12 encoders; under 10 minutes on 2 cores.
name: fashion-spectra
base:
  data: {dataset: fashion_mnist, limit: 2000, validation: 0.2}
  network: {name: convnet4, size: 14}
  noise: {kind: symmetric, rate: 0.8}
  method: probe
axes:
  start:
    random: {}
    SimCLR 0: {pretrain: {epochs: 50, seed: 0}}
    SimCLR 1: {pretrain: {epochs: 50, seed: 1}}
    SimCLR 2: {pretrain: {epochs: 50, seed: 2}}
    SimCLR 3: {pretrain: {epochs: 50, seed: 3}}
    SimCLR 4: {pretrain: {epochs: 50, seed: 4}}
    SimCLR 5: {pretrain: {epochs: 50, seed: 5}}
    SimCLR 6: {pretrain: {epochs: 50, seed: 6}}
    SimCLR 7: {pretrain: {epochs: 50, seed: 7}}
    SimCLR 8: {pretrain: {epochs: 50, seed: 8}}
    SimCLR 9: {pretrain: {epochs: 50, seed: 9}}
    SimCLR 10: {pretrain: {epochs: 50, seed: 10}}
    SimCLR 11: {pretrain: {epochs: 50, seed: 11}}
seeds: [0, 1, 2]
theory:
  jacobian: {images: 200}
table: {baseline: {start: random}}
