# Xue et al. 2022, Figure 1: a linear probe on SimCLR against flipped labels. See report/probe_tolerance.png.
# Command: noisestudy run xue-figure1
# Cost: 2 runs and 2 encoders, about 75 PFLOP. It needs a GPU, and shares its encoders with xue-table1.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# The paper has curves only, so there are no published numbers to carry.
name: xue-figure1
base:
  data: {dataset: cifar10, validation: 0.1}           # [assumed]
  network: resnet32                                   # [assumed] as in Table 1
  method: probe                                       # [paper] eq. 3; the table is without noise
  pretrain:
    epochs: 1000                                      # [paper] all four as in section 5.1
    batch_size: 128
    projection: 64
    optim: {name: adam, lr: 3e-4, weight_decay: 1e-6}
    temperature: 0.5                                  # [code], like the views
    views: {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
axes:
  dataset:                                            # [paper]
    CIFAR-10: {data.dataset: cifar10}
    CIFAR-100: {data.dataset: cifar100}
resources: {precision: float32}                       # [code]
theory: {beta: 1e-3}                                  # [assumed]
