# Do the spectra of Xue et al.'s Theorem 4.3 and Figure 2 appear? A random and four pretrained networks, on Fashion-MNIST.
# Command: noisestudy run fashion-spectra
# Cost: 15 runs and 4 encoders; under 10 minutes on 2 cores.
name: fashion-spectra
base:
  data: {dataset: fashion_mnist, limit: 5000, validation: 0.2}
  noise: {kind: symmetric, rate: 0.8}
  method: probe
axes:
  start:
    random: {}
    5 epochs: {pretrain: {epochs: 5}}
    50 epochs: {pretrain: {epochs: 50}}
    50 epochs, seed 1: {pretrain: {epochs: 50, seed: 1}}
    50 epochs, seed 2: {pretrain: {epochs: 50, seed: 2}}
seeds: [0, 1, 2]
theory:
  jacobian: {images: 200}
table: {baseline: {start: random}}
