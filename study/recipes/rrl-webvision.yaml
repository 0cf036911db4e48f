# RRL (Li, Xiong and Hoi) on mini-WebVision. Set base.data.root to the official files.
# Command: noisestudy run rrl-webvision
# Cost: 1 run of 40 epochs, about 830 PFLOP.
# [paper] marks a value from the paper's appendix, [code] one from its authors' code, [assumed] one from
# neither. The appendix gives no accuracy, so there is no published number to carry.
# Left open: the precision. It needs up to 17 GiB of GPU memory in bfloat16, and twice that in the code's float32.
# We store each photo's central square, where the authors crop training views from the whole photo.
name: rrl-webvision
base:
  data:
    dataset: webvision
    second_test: imagenet                   # [code]
    skip_unreadable: true                   # [assumed] the authors' loader reads cut-off files in part
    validation: 0                           # [assumed]
  network: "timm:inception_resnet_v2"       # [paper]
  epochs: 40                                # [paper]
  batch_size: 64                            # [paper]
  optim:
    lr: 0.04                                # [paper]
    weight_decay: 1e-4                      # [paper]
    floor: 0.005                            # [code] cosine decay to 2e-4
  method:
    name: rrl
    dimension: 50                           # [paper]
    w_cc: 1                                 # [paper]
    w_pc: 2                                 # [paper]
    w_recon: 1                              # [paper]
    temperature: 0.3                        # [paper]
    alpha: 0.5                              # [paper]
    eta0: 0.05                              # [paper]
    eta1: 0.8                               # [paper]
    warmup: 0.375                           # [paper] 15 epochs
    ramp: 0.1                               # [code] 4 epochs
    start_steps: 200                        # [code]
    augmix: released                        # [code] its strong view keeps one chain of three
    mix_strong: false                       # [code]
seeds: [0]                                  # [assumed]
table: {measure: accuracy}                  # [code]
