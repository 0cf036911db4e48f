# Xue et al. 2022, Figure 3: a frozen encoder against fine-tuning every layer. See report/curves.png.
# Command: noisestudy run xue-figure3
# Cost: 48 runs and 2 encoders, about 180 PFLOP. It needs a GPU.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# The paper has curves only, so there are no published numbers to carry.
name: xue-figure3
base:
  data: {dataset: cifar10, validation: 0.1}           # [assumed] held out with noisy labels
  network: resnet32                                   # [paper]
  pretrain:
    epochs: 1000                                      # [paper]
    batch_size: 128                                   # [paper]
    projection: 64                                    # [paper]
    optim: {name: adam, lr: 3e-4, weight_decay: 1e-6} # [paper]
    temperature: 0.5                                  # [code], like the views
    views: {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
  optim:
    lr: 5e-3                                          # [paper]
    weight_decay: 1e-3                                # [paper]
    schedule: constant                                # [assumed]
  batch_size: 64                                      # [paper]
  epochs: 120                                         # [assumed]
axes:
  layers:                                             # [paper]
    linear only: {freeze_encoder: true}
    all: {}
  dataset:                                            # [paper]
    CIFAR-10: {data.dataset: cifar10}
    CIFAR-100: {data.dataset: cifar100}
  noise:                              # [paper] the rates; [assumed] that the true class can be redrawn
    sym 20: {noise: {kind: symmetric, rate: 0.2}}
    sym 50: {noise: {kind: symmetric, rate: 0.5}}
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
adjust:
  - {where: {dataset: CIFAR-100, noise: asym 40}, set: {noise.map: blocks}}   # [assumed] as in ELR's code
seeds: [0, 1, 2]                                      # [assumed]
resources: {precision: float32}                       # [code]
table: {rows: [layers], columns: [dataset, noise], baseline: {layers: linear only}}
