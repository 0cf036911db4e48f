# Which of RRL's losses matter? Each is removed in turn, on digits at 60% noise.
# Command: noisestudy run ablate-losses
# Cost: 12 runs; under 10 minutes on 2 cores.
name: ablate-losses
base:
  data: digits
  noise: {kind: symmetric, rate: 0.6}
  method: rrl
  epochs: 15
ablate:
  without: {L_recon: {method.w_recon: 0}, L_cc: {method.w_cc: 0}, L_pc_mix: {method.w_pc: 0}}
seeds: [0, 1, 2]
