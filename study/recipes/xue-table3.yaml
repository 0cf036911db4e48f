# Xue et al. 2022, Table 3: mini-WebVision. Set base.data.root to the official files.
# Command: noisestudy run xue-table3
# Cost: 12 runs and 1 encoder, about 22,000 PFLOP.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# Whatever is left out is the method's default [assumed]. Left open: the precision. The cited code has float32,
# which needs twice the memory; for that, set resources.precision=float32.
# Pretraining needs about 24 GiB in bfloat16, which is more than one A10G has. On such cards, split the batch
# over two with --set resources.pretrain.workers=2.
name: xue-table3
base:
  data:                                               # [paper] the data; [assumed] the share held out
    {dataset: webvision, second_test: imagenet, validation: 0.05, skip_unreadable: true}
  network: "timm:inception_resnet_v2"                 # [paper]
  epochs: 120                                         # [paper]
  batch_size: 32                                      # [paper]
  optim:                                              # [paper] all of it
    {name: sgd, lr: 0.02, weight_decay: 1e-3, schedule: step, milestones: [0.3333, 0.6666], gamma: 0.01}
  select: {by: accuracy}                              # [assumed] as the table's, though the classes are unequal
axes:
  variant:                                            # [paper] the rows
    F-correction: {method: {name: f_correction, percentile: 97}}   # [assumed] as on CIFAR-10
    Decoupling: {method: decoupling}
    Co-teaching: {method: {name: co_teaching, forget_rate: 0.2}}   # [assumed] the true rate is unknown
    MentorNet (predefined): {method: mentornet}
    D2L: {method: d2l}
    INCV: {method: incv}
    CRUST: {method: {name: crust, ratio: 0.5}}        # [assumed] as on CIFAR
    Mixup: {method: &mixup {name: mixup, alpha: 1}}       # [paper]
    ELR: {method: &elr {name: elr, beta: 0.7, lam: 3}}    # [paper]
    CL+E2E:
      pretrain: &simclr                               # [assumed] as on CIFAR; [code] the views
        epochs: 1000
        batch_size: 128
        projection: 64
        optim: {name: adam, lr: 3e-4, weight_decay: 1e-6}
        views: {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2, blur: 0}
    CL+Mixup: {method: *mixup, pretrain: *simclr}
    CL+ELR: {method: *elr, pretrain: *simclr}
seeds: [0]                                            # [assumed] the table gives no deviation
table:
  measure: accuracy                                   # [paper]
  compare: [[CL+Mixup, Mixup], [CL+ELR, ELR]]         # [paper] pretraining helps each method
published:
  source: Xue et al. 2022, Table 3, top-1 on WebVision
  notes:
    - text: >-
        We store each photo's central square, and train and test on that. DivideMix's and RRL's loaders for
        this data set crop training views from the whole photo.
  values:                           # WebVision top-5, ImageNet top-1, ImageNet top-5
    F-correction: 61.12             # 82.68  57.36  82.36
    Decoupling: 62.54               # 84.74  58.26  82.26
    Co-teaching: 63.58              # 85.20  61.48  84.70
    MentorNet (predefined): 63.00   # 81.40  57.80  79.92
    D2L: 62.68                      # 84.00  57.80  81.36
    INCV: 65.24                     # 85.34  61.60  84.98
    CRUST: 72.40                    # 89.56  67.36  87.84
    Mixup: 71.38                    # 87.36  68.34  88.44
    ELR: 76.26                      # 91.26  68.71  87.84
    CL+E2E: 71.84                   # 88.84  68.48  89.32
    CL+Mixup: 76.34                 # 90.52  72.25  89.72
    CL+ELR: 79.52                   # 93.80  71.20  90.80
