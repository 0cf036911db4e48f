# RRL (Li, Xiong and Hoi), Table 8: each loss removed in turn, under label noise and input noise.
# Command: noisestudy run rrl-table8
# Cost: 48 runs of 200 epochs, about 7,000 PFLOP. It needs GPUs.
# [paper] marks a value from the paper's appendix, [code] one from its authors' code, [assumed] one from
# neither. Whatever is left out is RRL's default [code].
# Left open: the outliers. We draw them once, with any label. The code draws one set to train on and another
# to clean, and never gives them the last class.
name: rrl-table8
base:
  data: {dataset: cifar10, validation: 0}     # [code] nothing is held out, so the last epoch is reported
  network: preact_resnet18                    # [code]
  noise: {kind: symmetric, rate: 0.5}         # [paper]
  method: {name: rrl, augmix: released}       # [code] its strong view keeps one chain of three
axes:
  losses:                                     # [paper]
    RRL: {}
    without L_recon: {method.w_recon: 0}
    without L_cc: {method.w_cc: 0}
    without L_pc_mix: {method.w_pc: 0}
  setting:                                    # [paper]
    CIFAR-10: {}
    + CIFAR-100 20k: {noise.outliers: {dataset: cifar100, count: 20000}}
    + corruption: {noise.corruption: 1}       # [code] every image
    CIFAR-100: {data.dataset: cifar100}
seeds: [0, 1, 2]                              # [assumed]
resources: {precision: float32}               # [code]
table: {baseline: {losses: RRL}}
published:
  source: Li, Xiong and Hoi, Table 8
  values:
    RRL: {CIFAR-10: 94.3, + CIFAR-100 20k: 91.5, + corruption: 91.4, CIFAR-100: 74.8}
    without L_recon: {CIFAR-10: 93.3, + CIFAR-100 20k: 90.7, + corruption: 90.2, CIFAR-100: 73.2}
    without L_cc: {CIFAR-10: 93.7, + CIFAR-100 20k: 91.3, + corruption: 89.4, CIFAR-100: 71.9}
    without L_pc_mix: {CIFAR-10: 85.9, + CIFAR-100 20k: 79.7, + corruption: 81.6, CIFAR-100: 65.6}
