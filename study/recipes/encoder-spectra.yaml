# Xue et al.'s theorem on real encoders: do better spectra mean a more robust probe? Random, SimCLR, supervised and DINOv2.
# Command: noisestudy run encoder-spectra
# Cost: 144 to 288 runs and 1 encoder; under 15 minutes on 2 cores. It downloads CIFAR-10 and two models unless they are there.
# The last two encoders are far larger than the first two, and saw outside images.
name: encoder-spectra
base:
  data: {dataset: cifar10, limit: 3000}
  noise: {kind: symmetric}
  features: {}
  method: probe
axes:
  start:
    random: {network: convnet4}
    SimCLR:
      network: convnet4
      pretrain: {epochs: 30, batch_size: 256, temperature: 0.3, optim: {lr: 3e-3, schedule: cosine}}
    supervised: {network: {name: timm/resnet18.a1_in1k, size: 96}}
    DINOv2: {network: {name: facebook/dinov2-small, size: 98}}
  noise.rate: [0, 0.4, 0.8]
seeds: {looks: [12, 24], margin: 1}
theory: {}
table: {baseline: {start: random}}
