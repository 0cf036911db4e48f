# RRL (Li, Xiong and Hoi), Table 7: co-training and ensembles, beside DivideMix, on CIFAR-10 and CIFAR-100.
# Command: noisestudy run rrl-table7
# Cost: 81 runs, 18,900 epochs in all, about 22,000 PFLOP. It needs GPUs.
# [paper] marks a value from the paper's appendix, [code] one from its authors' code, [assumed] one from
# neither. Whatever is left out is the method's default [code], with its settings for asymmetric noise.
# Left open, because RRL's authors released nothing for them: its settings at 80% and 90% noise, where we keep
# those for 50%, and co-training, which follows the appendix alone.
name: rrl-table7
base:
  data: {dataset: cifar10, validation: 0}     # [code] nothing is held out, so the last epoch is reported
  network: preact_resnet18                    # [code]
axes:
  variant:                                    # [paper] the rows; each pair of rows shares its runs
    DivideMix w/o ensemble: {method: dividemix, ensemble: false}
    DivideMix w/ ensemble: {method: dividemix, ensemble: true}
    RRL: {method: {name: rrl, augmix: released}}   # [code] its strong view keeps one chain of three
    RRL w/ co-training: {method: &two {name: rrl, augmix: released, networks: 2}}
    RRL w/ co-training & ensemble: {method: *two, ensemble: true}
  setting:                                    # [paper] the columns; [code] the true class can be redrawn
    C10 sym 20: {noise: {kind: symmetric, rate: 0.2}}
    C10 sym 50: {noise: {kind: symmetric, rate: 0.5}}
    C10 sym 80: {noise: {kind: symmetric, rate: 0.8}}
    C10 sym 90: {noise: {kind: symmetric, rate: 0.9}}
    C10 asym 40: {noise: {kind: asymmetric, rate: 0.4}}
    C100 sym 20: {data.dataset: cifar100, noise: {kind: symmetric, rate: 0.2}}
    C100 sym 50: {data.dataset: cifar100, noise: {kind: symmetric, rate: 0.5}}
    C100 sym 80: {data.dataset: cifar100, noise: {kind: symmetric, rate: 0.8}}
    C100 sym 90: {data.dataset: cifar100, noise: {kind: symmetric, rate: 0.9}}
adjust:                                       # [code] all, as DivideMix's authors advise
  - where: {variant: &dividemix [DivideMix w/o ensemble, DivideMix w/ ensemble], setting: C10 sym 20}
    set: {method.lambda_u: 0}
  - where: {variant: *dividemix, setting: C10 sym 90}
    set: {method.lambda_u: 50}
  - where: {variant: *dividemix, setting: C100 sym 20}
    set: {method.lambda_u: 25}
  - where: {variant: *dividemix, setting: [C10 sym 90, C100 sym 90]}
    set: {method.threshold: 0.6, method.loss_window: 5}
seeds: [0, 1, 2]                              # [assumed]
resources: {precision: float32}               # [code]
table:
  compare:                                    # [paper] what each part adds, and RRL against its rival
    - [RRL w/ co-training, RRL]
    - [RRL w/ co-training & ensemble, RRL w/ co-training]
    - [DivideMix w/ ensemble, DivideMix w/o ensemble]
    - [RRL w/ co-training, DivideMix w/o ensemble]
    - [RRL w/ co-training & ensemble, DivideMix w/ ensemble]
published:
  source: Li, Xiong and Hoi, Table 7
  notes:
    - where:
        variant: [RRL, RRL w/ co-training, RRL w/ co-training & ensemble]
        setting: [C10 sym 80, C10 sym 90, C100 sym 80, C100 sym 90]
      text: >-
        RRL's authors released no settings for 80% and 90% noise. With their code, users report 83.2 and 43.0
        on CIFAR-10, and a loss of NaN on CIFAR-100 (github.com/salesforce/RRL/issues/1).
    - where: {variant: [RRL w/ co-training, RRL w/ co-training & ensemble]}
      text: The authors released no code for co-training, so ours follows their appendix alone.
  values:
    DivideMix w/o ensemble:
      {C10 sym 20: 95.0, C10 sym 50: 93.7, C10 sym 80: 92.4, C10 sym 90: 74.2, C10 asym 40: 91.4,
       C100 sym 20: 74.8, C100 sym 50: 72.1, C100 sym 80: 57.6, C100 sym 90: 29.2}
    DivideMix w/ ensemble:
      {C10 sym 20: 95.7, C10 sym 50: 94.4, C10 sym 80: 92.9, C10 sym 90: 75.4, C10 asym 40: 92.1,
       C100 sym 20: 76.9, C100 sym 50: 74.2, C100 sym 80: 59.6, C100 sym 90: 31.0}
    RRL:
      {C10 sym 20: 95.8, C10 sym 50: 94.3, C10 sym 80: 92.4, C10 sym 90: 75.0, C10 asym 40: 91.9,
       C100 sym 20: 79.1, C100 sym 50: 74.8, C100 sym 80: 57.7, C100 sym 90: 29.3}
    RRL w/ co-training:
      {C10 sym 20: 96.1, C10 sym 50: 94.8, C10 sym 80: 92.8, C10 sym 90: 76.3, C10 asym 40: 92.4,
       C100 sym 20: 79.8, C100 sym 50: 75.3, C100 sym 80: 58.9, C100 sym 90: 31.5}
    RRL w/ co-training & ensemble:
      {C10 sym 20: 96.4, C10 sym 50: 95.3, C10 sym 80: 93.3, C10 sym 90: 77.4, C10 asym 40: 92.6,
       C100 sym 20: 80.3, C100 sym 50: 76.0, C100 sym 80: 61.1, C100 sym 90: 33.1}
