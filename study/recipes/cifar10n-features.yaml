# Heads on frozen DINOv2 features: CIFAR-10 with three sets of crowd labels (CIFAR-10N), and with 80% random ones.
# Command: noisestudy run cifar10n-features
# Cost: 96 to 288 runs, after one pass that embeds the images; under 45 minutes on 2 cores. It downloads CIFAR-10 and DINOv2-small unless they are there.
# Put CIFAR-10_human.pt, from github.com/UCSC-REAL/cifar-10-100n, in the working folder.
name: cifar10n-features
base:
  data: cifar10
  network: {name: facebook/dinov2-small, size: 98}
  features: {}
  epochs: 20
axes:
  method: [probe, ce, gce, elr, co_teaching, dividemix]
  labels:
    aggre: {noise: {kind: file, path: CIFAR-10_human.pt, key: aggre}}
    random1: {noise: {kind: file, path: CIFAR-10_human.pt, key: random1}}
    worst: {noise: {kind: file, path: CIFAR-10_human.pt, key: worst}}
    symmetric 80%: {noise: {kind: symmetric, rate: 0.8}}
seeds: {looks: [4, 12], margin: 1}
table: {baseline: {method: ce}}
published:
  source: Wei et al. 2022, the CIFAR-10N benchmark
  values:
    ce: {aggre: 87.77 ± 0.38, random1: 85.02 ± 0.65, worst: 77.69 ± 1.55}
    gce: {aggre: 87.85 ± 0.70, random1: 87.61 ± 0.28, worst: 80.66 ± 0.35}
    elr: {worst: 83.58 ± 1.13}
    co_teaching: {worst: 83.83 ± 0.13}
    dividemix: {aggre: 95.01 ± 0.71, random1: 95.16 ± 0.19, worst: 92.56 ± 0.42}
  notes:
    - text: >-
        The published figures are of a ResNet-34 trained from scratch, and ours of a linear head on an encoder
        that saw outside images. They were copied from later papers that quote them.
      comparable: false
