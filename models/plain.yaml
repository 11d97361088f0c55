# PARAFAC with no constraints
# The data are simulated.
tensors:
  X:
    file: eems/*.csv
    modes: [sample, emission, excitation]
    factors: [A, B, C]
    rank: 3
    prepare:
      - remove_scatter(rayleigh=15, raman=10)
