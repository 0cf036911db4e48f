# Real label errors, without outside images: 5,000 of CIFAR-10 with the worst of three crowd labels (CIFAR-10N, Wei et al. 2022).
# Command: noisestudy run cifar10n
# Cost: 20 to 60 runs and 1 encoder; under 10 minutes on 2 cores. It downloads CIFAR-10 unless the files are there.
# Put CIFAR-10_human.pt, from github.com/UCSC-REAL/cifar-10-100n, in the working folder.
name: cifar10n
base:
  # Few images and no random views, so that the network memorises. For accuracy, see cifar10n-features.
  data: {dataset: cifar10, limit: 5000}
  noise: {kind: file, path: CIFAR-10_human.pt, key: worst}
  network: {name: convnet4, size: 16}
  augment: none
  optim: {lr: 0.05, cycles: 1, floor: 0}
  batch_size: 64
  epochs: 20
axes:
  variant:
    CE: {}
    ELR: {method: elr}
    SimCLR + ELR:
      method: elr
      pretrain: &short {epochs: 50, temperature: 0.3, optim: {lr: 3e-3, schedule: cosine}}
    probe: {method: probe}
    SimCLR + probe: {method: probe, pretrain: *short}
seeds: {looks: [4, 12], margin: 1}
table: {extras: [last], baseline: {variant: ELR}, compare: [[SimCLR + probe, probe]]}
