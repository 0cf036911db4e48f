# Xue et al. 2022, Table 1: eleven robust methods, four with SimCLR, on CIFAR-10 and CIFAR-100.
# Command: noisestudy run xue-table1
# Cost: 360 runs and 2 encoders, about 1,900 PFLOP. It needs GPUs.
# [paper] marks a value that the paper gives, [code] one from the code that it cites, [assumed] one from neither.
# Whatever is left out is the method's default, from its authors' code, with their settings for asymmetric noise.
# Left open, because the paper is silent and its sources differ:
# - The noise. Ours is ELR's. CRUST's and INCV's never redraw the true class, and can move every class.
# - The fine-tuning schedule. Each method keeps its own. The paper's only rate, 0.005, is in its appendix D.
# - The reported epoch. Ours is chosen by noisy validation labels, and CRUST's by the test set.
# - The training images. ELR's code trains on 45,000, as we do, and CRUST's and INCV's on all 50,000.
# - The size of SimCLR's views. Ours keep their 32 pixels, which the cited code by default enlarges to 224.
name: xue-table1
base:
  data: {dataset: cifar10, validation: 0.1}   # [assumed] held out with noisy labels, as in ELR's code
  network: resnet32                           # [paper]
axes:
  variant:                                    # [paper] the rows
    F-correction: {method: f_correction}
    Decoupling: {method: decoupling}
    Co-teaching: {method: co_teaching}
    MentorNet (predefined): {method: mentornet}
    D2L: {method: d2l}
    INCV: {method: incv}
    T-Revision: {method: t_revision}
    L_DMI: {method: l_dmi}
    CRUST: {method: {name: crust, ratio: 0.5}}            # [paper]
    Mixup: {method: &mixup {name: mixup, alpha: 1}}       # [paper]
    ELR: {method: &elr {name: elr, beta: 0.7, lam: 3}}    # [paper]
    CL+E2E:
      pretrain: &simclr
        epochs: 1000                                      # [paper]
        batch_size: 128                                   # [paper]
        projection: 64                                    # [paper]
        optim: {name: adam, lr: 3e-4, weight_decay: 1e-6} # [paper]
        temperature: 0.5                                  # [code], like the views
        views: {crop_area: 0.08, brightness: 0.8, contrast: 0.8, saturation: 0.8, hue: 0.2}
      optim: {lr: 5e-3, weight_decay: 1e-3}               # [assumed] as in the paper's appendix D
      batch_size: 64                                      # [assumed] likewise
    CL+CRUST: {method: {name: crust, ratio: 0.5, variant: xue}, pretrain: *simclr}   # [paper]
    CL+Mixup: {method: *mixup, pretrain: *simclr}
    CL+ELR: {method: *elr, pretrain: *simclr}
  dataset:                                    # [paper]
    CIFAR-10: {data.dataset: cifar10}
    CIFAR-100: {data.dataset: cifar100}
  noise:                                      # [paper] the rates; [assumed] that the true class can be redrawn
    sym 20: {noise: {kind: symmetric, rate: 0.2}}
    sym 50: {noise: {kind: symmetric, rate: 0.5}}
    sym 80: {noise: {kind: symmetric, rate: 0.8}}
    asym 40: {noise: {kind: asymmetric, rate: 0.4}}
adjust:
  - {where: {dataset: CIFAR-100, noise: asym 40}, set: {noise.map: blocks}}    # [assumed] as in ELR's code
seeds: [0, 1, 2]                              # [paper] three runs
resources: {precision: float32}               # [code]
table:
  rows: [variant]
  columns: [dataset, noise]
  compare: [[CL+CRUST, CRUST], [CL+Mixup, Mixup], [CL+ELR, ELR]]   # [paper] pretraining helps each method
published:
  source: Xue et al. 2022, Table 1
  # The paper's rows come from several codebases, whose noise differs. All our rows have the noise of ELR's.
  notes:
    - where: {variant: [F-correction, Decoupling, Co-teaching, MentorNet (predefined), D2L, INCV]}
      comparable: false
      text: >-
        Xue et al. did not rerun these methods. The CIFAR-10 figures are from INCV's comparison, with its
        schedule and harder noise. There a redrawn label is never the true class (80% are wrong at sym 80,
        against our 72%), and asymmetric noise moves every class (40% wrong, against our 20%).
    - where: {variant: [T-Revision, L_DMI, CRUST, CL+CRUST]}
      comparable: false
      text: >-
        These methods' released code draws other noise than ours. It never redraws the true class, and where
        it has asymmetric noise the map differs.
    - where: {variant: [Mixup, CL+Mixup, CL+E2E]}
      text: >-
        The paper does not say whether this noise can redraw the true class. If it cannot, it is harder than
        ours, most of all at sym 80.
    - where: {variant: [CL+CRUST, CL+Mixup, CL+ELR]}
      text: >-
        The paper gives no learning rate for this fine-tuning. We use each method's rate from scratch, which
        is 4 to 20 times the 0.005 of its appendix D and may undo some of the pretraining.
  values:
    F-correction:
      CIFAR-10: {sym 20: 85.1 ± 0.4, sym 50: 76.0 ± 0.2, sym 80: 34.8 ± 4.5, asym 40: 83.6 ± 2.2}
      CIFAR-100: {sym 20: 55.8 ± 0.5, sym 50: 43.3 ± 0.7, asym 40: 42.3 ± 0.7}
    Decoupling:
      CIFAR-10: {sym 20: 86.7 ± 0.3, sym 50: 79.3 ± 0.6, sym 80: 36.9 ± 4.6, asym 40: 75.3 ± 0.8}
      CIFAR-100: {sym 20: 57.6 ± 0.5, sym 50: 45.7 ± 0.4, asym 40: 43.1 ± 0.4}
    Co-teaching:
      CIFAR-10: {sym 20: 89.1 ± 0.3, sym 50: 82.1 ± 0.6, sym 80: 16.2 ± 3.2, asym 40: 84.6 ± 2.8}
      CIFAR-100: {sym 20: 64.0 ± 0.3, sym 50: 52.3 ± 0.4, asym 40: 47.7 ± 1.2}
    MentorNet (predefined):
      CIFAR-10: {sym 20: 88.4 ± 0.5, sym 50: 77.1 ± 0.4, sym 80: 28.9 ± 2.3, asym 40: 77.3 ± 0.8}
      CIFAR-100: {sym 20: 63.0 ± 0.4, sym 50: 46.4 ± 0.4, asym 40: 42.4 ± 0.5}
    D2L:
      CIFAR-10: {sym 20: 86.1 ± 0.4, sym 50: 67.4 ± 3.6, sym 80: 10.0 ± 0.1, asym 40: 85.6 ± 1.2}
      CIFAR-100: {sym 20: 12.5 ± 4.2, sym 50: 5.6 ± 5.4, asym 40: 14.1 ± 5.8}
    INCV:
      CIFAR-10: {sym 20: 89.7 ± 0.2, sym 50: 84.8 ± 0.3, sym 80: 52.3 ± 3.5, asym 40: 86.0 ± 0.5}
      CIFAR-100: {sym 20: 60.2 ± 0.2, sym 50: 53.1 ± 0.4, asym 40: 50.7 ± 0.2}
    T-Revision:
      CIFAR-10: {sym 20: 79.3 ± 0.5, sym 50: 78.5 ± 0.6, sym 80: 36.2 ± 1.6, asym 40: 76.3 ± 0.8}
      CIFAR-100: {sym 20: 52.4 ± 0.3, sym 50: 37.6 ± 0.3, asym 40: 32.3 ± 0.4}
    L_DMI:
      CIFAR-10: {sym 20: 84.3 ± 0.4, sym 50: 78.8 ± 0.5, sym 80: 20.9 ± 2.2, asym 40: 84.8 ± 0.7}
      CIFAR-100: {sym 20: 56.8 ± 0.4, sym 50: 42.2 ± 0.5, asym 40: 39.5 ± 0.4}
    CRUST:
      CIFAR-10: {sym 20: 85.3 ± 0.5, sym 50: 86.8 ± 0.3, sym 80: 33.8 ± 1.3, asym 40: 76.7 ± 3.4}
      CIFAR-100: {sym 20: 62.9 ± 0.3, sym 50: 55.5 ± 1.1, sym 80: 18.5 ± 0.8, asym 40: 52.5 ± 0.4}
    Mixup:
      CIFAR-10: {sym 20: 89.7 ± 0.7, sym 50: 84.5 ± 0.3, sym 80: 40.7 ± 1.1, asym 40: 86.3 ± 0.1}
      CIFAR-100: {sym 20: 64.0 ± 0.4, sym 50: 53.4 ± 0.5, sym 80: 15.1 ± 0.1, asym 40: 54.4 ± 2.0}
    ELR:
      CIFAR-10: {sym 20: 90.6 ± 0.6, sym 50: 87.7 ± 1.0, sym 80: 69.5 ± 5.0, asym 40: 86.6 ± 2.9}
      CIFAR-100: {sym 20: 63.6 ± 1.7, sym 50: 52.5 ± 4.2, sym 80: 23.4 ± 1.9, asym 40: 59.7 ± 0.1}
    CL+E2E:
      CIFAR-10: {sym 20: 88.8 ± 0.5, sym 50: 82.8 ± 0.2, sym 80: 72.0 ± 0.3, asym 40: 83.5 ± 0.5}
      CIFAR-100: {sym 20: 63.5 ± 0.2, sym 50: 56.1 ± 0.3, sym 80: 36.7 ± 0.3, asym 40: 52.4 ± 0.2}
    CL+CRUST:
      CIFAR-10: {sym 20: 86.5 ± 0.7, sym 50: 87.6 ± 0.3, sym 80: 77.9 ± 0.3, asym 40: 85.9 ± 0.4}
      CIFAR-100: {sym 20: 63.0 ± 0.8, sym 50: 58.3 ± 0.1, sym 80: 34.8 ± 1.5, asym 40: 53.3 ± 0.7}
    CL+Mixup:
      CIFAR-10: {sym 20: 90.8 ± 0.2, sym 50: 84.6 ± 0.4, sym 80: 74.8 ± 0.3, asym 40: 87.5 ± 1.3}
      CIFAR-100: {sym 20: 64.4 ± 0.4, sym 50: 55.5 ± 0.1, sym 80: 30.3 ± 0.4, asym 40: 55.5 ± 0.8}
    CL+ELR:
      CIFAR-10: {sym 20: 91.3 ± 0.0, sym 50: 89.1 ± 0.1, sym 80: 77.7 ± 0.2, asym 40: 89.7 ± 0.3}
      CIFAR-100: {sym 20: 64.7 ± 0.2, sym 50: 55.6 ± 0.2, sym 80: 35.9 ± 0.3, asym 40: 63.6 ± 0.1}
