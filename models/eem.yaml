# Fluorescence: three non-negative components from a folder of EEMs
# The data are simulated.
tensors:
  X:
    file: eems/*.csv
    modes: [sample, emission, excitation]
    factors: [A, B, C]  # scores, emission spectra, excitation spectra
    rank: 3
    prepare:
      - remove_scatter(rayleigh=15, raman=10)  # nm on each side of the band
constraints:
  - A >= 0, B >= 0, C >= 0
analyses:
  - split_half(sample)  # do halves of the samples give the same spectra?
