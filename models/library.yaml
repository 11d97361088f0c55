# Dictionary: each excitation spectrum is picked from a library
# The data are simulated.
tensors:
  X:
    file: eems/*.csv
    modes: [sample, emission, excitation]
    factors: [A, B, C]
    rank: 3
    prepare:
      - remove_scatter(rayleigh=15, raman=10)
known:
  D: library.csv  # 30 candidates, one in each column
constraints:
  - A >= 0, B >= 0, unimodal(B)
  - C = D @ S, l0(S, col) = 1  # one candidate for each component
fit:
  starts: 10
  seed: 1
