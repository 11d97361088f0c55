"""Standard errors from one information matrix, and the band of equally good solutions.

    coordinates, scale    the rules and the report's convention, as linear maps and conditions
    jacobian              each tensor as plain CP, with its factors' derivatives
    scatter, information  the noise as the residuals show it; the bread and meat of the sandwich
    partition, gauss_newton, sandwich    the covariance, a few rows of the longest mode at a time
    mixing, bands, barrier    rotational ambiguity, and its extremes
    amounts               peak areas and Fmax
    new_samples           what a prediction needs of all this
    estimation            the driver

Everything here imports SciPy, so import it only inside the function that needs it.
"""
