# Xue et al. 2022, Table 2: does a larger pretrained network resist noise better?
# Command: noisestudy run xue-table2
# Cost: 24 runs and 4 encoders, about 2,100 PFLOP. It needs GPUs.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# Left open, as in xue-table1: the noise, and the fine-tuning schedule, which is Mixup's default.
name: xue-table2
base:
  data: {dataset: cifar10, validation: 0.1}           # [assumed] held out with noisy labels
  method: {name: mixup, alpha: 1}                     # [paper]
  pretrain:
    epochs: 1000                                      # [paper]
    batch_size: 128                                   # [paper]
    projection: 64                                    # [paper]
    optim: {name: adam, lr: 3e-4, weight_decay: 1e-6} # [paper]
    temperature: 0.5                                  # [code], like the views
    views: {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
axes:
  network: [resnet32, resnet34]                       # [paper]
  dataset:                                            # [paper]
    CIFAR-10: {data.dataset: cifar10}
    CIFAR-100: {data.dataset: cifar100}
  noise:                              # [paper] the rates; [assumed] that the true class can be redrawn
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
adjust:
  - {where: {dataset: CIFAR-100, noise: asym 40}, set: {noise.map: blocks}}   # [assumed] as in ELR's code
seeds: [0, 1, 2]                                      # [assumed] as in Table 1
resources: {precision: float32}                       # [code]
table: {rows: [network], columns: [dataset, noise], baseline: {network: resnet32}}
published:
  source: Xue et al. 2022, Table 2
  notes:
    - text: >-
        The paper does not say whether its noise can redraw the true class, as ours can. Nor does it give a
        learning rate for this fine-tuning. We use Mixup's 0.1, which is 20 times the rate of its appendix D
        and may undo some of the pretraining.
  values:
    resnet32:                                         # the deviations are Table 1's, for the same runs
      CIFAR-10: {sym 80: 74.8 ± 0.3, asym 40: 87.5 ± 1.3}
      CIFAR-100: {sym 80: 30.3 ± 0.4, asym 40: 55.5 ± 0.8}
    resnet34:
      CIFAR-10: {sym 80: 90.8, asym 40: 90.4}
      CIFAR-100: {sym 80: 69.4, asym 40: 65.2}
