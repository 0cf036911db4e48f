# What does each of RRL's losses add, once the full method is tuned? On digits at 60% noise.
# Command: noisestudy run ablate-tuned
# Cost: 24 runs, of which 12 are trials; under 20 minutes on 2 cores.
name: ablate-tuned
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  method: rrl
  epochs: 15
ablate:
  adding:
    L_pc_mix: {method.w_pc: 0}   # the search tunes this weight, but an arm's own value wins
    L_cc: {method.w_cc: 0}
    L_recon: {method.w_recon: 0}
search:
  trials: 12
  start: [defaults]
  tune_in: {ablation: full}      # the other rows take its winner
seeds: [0, 1, 2]
