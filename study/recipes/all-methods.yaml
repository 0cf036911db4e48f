# All 27 methods at their default settings, on digits at 20% and 60% noise.
# Command: noisestudy run all-methods
# Cost: 162 runs; under an hour on 2 cores.
name: all-methods
base:
  data: digits
  noise: {kind: symmetric}
  epochs: 30
axes:
  method: [ce, probe, mixup, gce, elr, crust, f_correction, decoupling, co_teaching, mentornet, d2l, incv,
           t_revision, l_dmi, dividemix, rrl, sop, promix, turn, cufit, jocor, ssr, disc, elr_plus, sce, nce_rce,
           anl]
  noise.rate: [0.2, 0.6]
seeds: [0, 1, 2]
