# Xue et al. 2022, Figure 2 and Table 4: the Jacobian before fine-tuning. See report/jacobian.png and theory.md.
# Command: noisestudy run xue-figure2
# Cost: 9 runs and 2 encoders, about 50 PFLOP. It needs a GPU.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# Published in Table 4:
#                  information  nuisance  kernel
#   random              10.014    29.995   3.055
#   100 epochs          10.036    29.988   3.175
#   1000 epochs         10.063    29.979   3.184
name: xue-figure2
base:
  data: {dataset: cifar10, validation: 0.1}           # [paper] the data; [assumed] the share held out
  network: resnet32                                   # [paper]
  noise: {kind: symmetric, rate: 0.8}                 # [paper] the rate; [assumed] the true class can be redrawn
  optim: {lr: 5e-3, weight_decay: 1e-3, schedule: constant}   # [paper] appendix D; [assumed] the schedule
  batch_size: 64                                      # [paper]
  epochs: 50                                          # [paper]
axes:
  start:                                              # [paper]; pretraining's defaults are the paper's too
    random: {}
    100 epochs:
      pretrain:
        epochs: 100
        views: &views                                 # [code]
          {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
    1000 epochs: {pretrain: {epochs: 1000, views: *views}}
seeds: [0, 1, 2]                                      # [assumed]
resources: {precision: float32}                       # [code]
theory:
  jacobian: {images: 1000, top: 10}                   # [paper]
table: {baseline: {start: random}}
