# RRL (Li, Xiong and Hoi) on Clothing1M. Set base.data.root to the official files.
# Command: noisestudy run rrl-clothing1m
# Cost: 1 run of 50 epochs, about 340 PFLOP.
# [paper] marks a value from the paper's appendix, [code] one from its authors' code, [assumed] one from
# neither. The appendix gives no accuracy, so there is no published number to carry.
# Left open: the precision. The code has float32, which needs twice the memory of our bfloat16.
# The decoded images take about 152 GB of disk on each node, beside the official files. We store each photo's
# central square, where the authors crop training views from the whole photo.
name: rrl-clothing1m
base:
  data:
    dataset: clothing1m
    validation: 0                           # [assumed]
  network: {name: "timm:resnet50.tv_in1k", pretrained: true}  # [paper]
  epochs: 50                                # [paper]
  batch_size: 64                            # [code]
  balanced_batches: 1000                    # [paper]; [code] each epoch embeds and cleans its own draw alone
  optim:
    lr: 0.01                                # [paper]
    head_lr: null                           # [code] one rate for all layers
    clip: null                              # [code]
    weight_decay: 1e-4                      # [code]
    floor: 0.02                             # [code] cosine decay to 2e-4
  method:
    name: rrl
    dimension: 32                           # [paper]
    w_cc: 1                                 # [paper]
    w_pc: 1                                 # [paper]
    w_recon: 1                              # [paper]
    temperature: 0.3                        # [paper]
    alpha: 0.5                              # [paper]
    eta0: 0.4                               # [paper]
    eta1: 0.9                               # [paper]
    warmup: 0.02                            # [paper] 1 epoch
    ramp: 0                                 # [code]
    start_steps: 50                         # [code]
    augmix: released                        # [code] its strong view keeps one chain of three
    mix_strong: false                       # [code]
seeds: [0]                                  # [assumed]
table: {measure: accuracy}                  # [code]
