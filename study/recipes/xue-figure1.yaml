# Xue et al. 2022, Figure 1: a linear probe on SimCLR against flipped labels. See report/probe_tolerance.png.
# Command: noisestudy run xue-figure1
# Cost: 2 runs and 2 encoders, about 75 PFLOP. It needs a GPU, and shares its encoders with xue-table1.
# [paper] marks a value that the paper gives, [assumed] one that it does not. The paper has curves only, so
# there are no published numbers to carry.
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
    temperature: 0.5                                  # [assumed], like the views
axes:
  dataset:                                            # [paper]
    CIFAR-10: {data.dataset: cifar10}
    CIFAR-100: {data.dataset: cifar100}
theory: {beta: 1e-3}                                  # [assumed]
