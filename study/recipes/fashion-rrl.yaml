# Which of RRL's losses matter, and what do co-training and the ensemble add? Its Tables 7 and 8 in small.
# Command: noisestudy run fashion-rrl
# Cost: 48 to 144 runs; under 40 minutes on 2 cores.
name: fashion-rrl
base:
  # Cross-entropy memorises most wrong labels in the longer runs. RRL still makes its own AugMix views.
  data: {dataset: fashion_mnist, limit: 2000, validation: 0.2}
  network: {name: convnet4, size: 14}
  augment: none
  noise: {kind: symmetric, rate: 0.5}
  method: {name: rrl, k: 20}   # the default of 200 is more than a whole class here
axes:
  variant:
    RRL: {}
    without L_recon: {method.w_recon: 0}
    without L_cc: {method.w_cc: 0}
    without L_pc_mix: {method.w_pc: 0}
    co-training: {method.networks: 2}
    co-training + ensemble: {method.networks: 2, ensemble: true}
    CE: {method: {name: ce}}
  epochs: [12, 24]
seeds: {looks: [4, 12], margin: 1}
table: {extras: [last], baseline: {variant: RRL}, compare: [[co-training + ensemble, co-training]]}
