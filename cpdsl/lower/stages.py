"""What `explain` says of each stage of the search: by its name in the engine, what it does and why."""

from cpdsl.thresholds import LIMITS

STAGES: dict[str, tuple[str, str]] = {
    "majorisation": (
        "The starts run on one quadratic bound of the misfit: at first at zero, and later at the best "
        "fit so far. With a covariance, a first search ignores its correlations.",
        "The real misfit is bounded anew in each sweep, for one start at a time.",
    ),
    "rough_baseline": (
        "The starts run on the data less a baseline through the rows that have no peak. The best are then "
        "fitted together with the baseline. If that changes their fit, more starts run over a second "
        "guess and on the whole model, unless the residuals are white, and then on the data less the "
        "best fit's baseline.",
        "Random starts would spend components on the baseline.",
    ),
    "chi_square": (
        "The starts run on least squares, with each row divided by the root of its mean count. If the best "
        "is unconfirmed, or its components change on the deviance, they are run again on the deviance.",
        "That is nearly the Poisson fit, and can be compressed.",
    ),
    "compression": (
        "The starts run on the Tucker cores.",
        "A sweep on a core costs a small share of one on the data.",
    ),
    "core_growth": (
        f"A core grows {LIMITS.core_growth}-fold in any mode that has more structure than it holds.",
        "Too tight a core changes which local minimum is the best.",
    ),
    "gevd": (
        f"{LIMITS.algebraic_share:.0%} of the starts (of the relaxed fit, if there is one) begin from the "
        "eigenvectors of two random mixtures of the slices, where the factors allow it.",
        "That finds a weak component as readily as a strong one.",
    ),
    "orthogonalised": (
        f"Another {LIMITS.orthogonal_share:.0%} begin with {LIMITS.orthogonal_sweeps} sweeps that keep each "
        "factor's columns orthogonal.",
        "Two components then do not set out for the same compound.",
    ),
    "slice_eigenvectors": (
        f"{LIMITS.algebraic_share:.0%} of the starts begin with positive scores, and with spectra from the "
        "eigenvectors of a random mixture of the slices' cross-products.",
        "Scores of mixed sign are a common false minimum.",
    ),
    "purest_rows": (
        "The starts begin with the spectra of the purest rows of all slices; under varies, half of them.",
        "Where peaks shift or compounds are absent, each compound shows nearly alone somewhere.",
    ),
    "given_values": (
        "The starts begin at the given values, and the other matrices are fitted to those first.",
        "The model asks for it.",
    ),
    "relaxed_fit": (
        "Half of the starts begin from a fit with no constraint but any non-negativity, moved to the nearest "
        "allowed point.",
        "Tight constraints trap random starts; the other half stays random.",
    ),
    "pooling": (
        "That fit is one plain model of all terms, with whitened factors, and with any baseline free in "
        "every channel.",
        "Terms that overlap would creep, bounds beside a covariance are slow, and random starts would spend "
        "components on a baseline.",
    ),
    "relaxed_bound": (
        "All starts try that fit first. If they confirm it, and the constraints then cost less than its free "
        "numbers gain from noise, the best goes on for all that found its components.",
        "Constraints cannot lower the cost, so no other start could do much better.",
    ),
    "permutation_search": (
        f"The best {LIMITS.confirming} of those fits are tried in up to {LIMITS.most_orders} orders and "
        "signs of their components, then with swaps.",
        "The columns have different roles.",
    ),
    "variable_projection": (
        f"The other starts are the best of {LIMITS.projections} whose parameters are fitted to the "
        "space that the relaxed fit's columns span.",
        "That space is found long before the columns are.",
    ),
    "momentum": (
        "Each sweep continues the move of the one before, and restarts whenever the cost rises.",
        "Plain sweeps creep where components overlap.",
    ),
    "mixing": (
        "Where one real tensor has only bounds, as in a relaxed fit, every few sweeps begin with a damped "
        "Gauss-Newton step among the mixtures of its components.",
        "Sweeps alone creep where components are alike.",
    ),
    "racing": (
        f"Starts run to a tolerance of {LIMITS.loose:g}. One is stopped sooner if it has found the "
        f"best one's components, or would need over {LIMITS.race_horizon:,} sweeps to catch up with the "
        "best.",
        "It would not change the outcome.",
    ),
    "joint_steps": (
        "Once sweeps have taken the time of several damped Gauss-Newton steps on all factors at once, "
        "each is "
        "followed by such a step, where the rules are only bounds, fixed lengths and curves.",
        "Updates of one factor at a time creep where several must move together.",
    ),
    "noise_floor": (
        "The search goes by the slack: the share of the cost that the profiles can take from noise. A start "
        f"has also converged once {LIMITS.race_every} sweeps gain under {LIMITS.creeping / 10:.2%} of "
        "it; more, the "
        f"longer it has run. Starts are ranked sooner, and agree within {LIMITS.same_profiles:.0%}; in "
        "PARAFAC2 "
        "within half of the slack.",
        "Free profiles follow the noise, in many ways that are all as good.",
    ),
    "adjournment": (
        f"Starts pause after {LIMITS.adjourned_sweeps} sweeps, or {LIMITS.adjourned_curves} with "
        "curves, and go on once components have been redrawn.",
        "Two components that merge or cancel can creep on without end.",
    ),
    "spare_components": (
        f"If a component explains under {LIMITS.idle_share:.0%} of the cost and far less than another, the "
        "search goes by what one component gains from noise. Starts agree within half of that, and have "
        f"converged once {LIMITS.race_every} sweeps gain under {LIMITS.creeping:.1%} of it; a tenth as much "
        "at first in the finish. If components cancel each other, starts agree within "
        f"{LIMITS.rival_cost:.1%}.",
        "Too high a rank has no one minimum. A tolerance below the default turns this off.",
    ),
    "direct_fitting": (
        "Wherever the profiles are free and all cells count alike, sweeps run on the projected slices, after "
        "a Gauss-Newton step. Where cells have weights, the relaxed fit does so on a bilinear fit of "
        "the data.",
        "Their time then does not grow with the slices' length, and they do not creep.",
    ),
    "reinitialise_dead": ("A component that has vanished is drawn again.", "It would stay at zero."),
    "flip_signs": (
        f"If scores of the other sign would remove over {LIMITS.idle_share:.0%} of a start's cost, they "
        "take it, and the other starts begin anew at random.",
        "The starts have positive scores, and a sweep seldom takes one through zero.",
    ),
    "restore_order": (
        "If peaks do not come in the same order in all slices, the best start meets rivals: itself with "
        "each peak at its usual place or one component drawn again, and random starts.",
        "Compounds with like spectra can take each other's peaks, and no sweep moves them back.",
    ),
    "redraw_each": (
        "If starts agree on the best cost but not on the components, each component of the best (up to "
        f"{LIMITS.batch}) is dropped in turn. One that is not missed is drawn again; each is, if most "
        "starts end at other costs.",
        "They may be resting on a plateau, with one compound split in two.",
    ),
    "redraw_weakest": (
        f"Up to {LIMITS.redraws} times, also in a relaxed fit, the least useful component is dropped "
        f"and drawn again: in the best start if it explains under {LIMITS.idle_share:.0%} of the cost, and "
        "in the others while the best is unconfirmed.",
        "The usual false minimum spends two components on one compound, and misses a weak one.",
    ),
    "swap_atoms": (
        f"Up to {LIMITS.atom_searches} minima within {LIMITS.atom_rivals:g} times the best cost try the "
        "atoms that would explain most if the other factors adapted.",
        "An update alone swaps an atom only if that helps at once.",
    ),
    "full_data": (
        f"The best start, and up to {LIMITS.most_rivals - 1} within {LIMITS.rival_cost:.1%} of it at "
        "other minima, converge on the real objective. Each is finished for all the starts at its minimum. "
        "One that does not converge must gain that much to displace one that did.",
        "Only there can starts be ranked and counted.",
    ),
    "gradient_correction": (
        "The cores are given the data's own gradient.",
        "One pass over large data then buys many sweeps.",
    ),
    "level_baseline": (
        f"If over {LIMITS.pedestal:.0%} of a profile's area is a pedestal under its peak, the baseline takes "
        "that, and is held while the components are fitted again. That stands unless it costs more than "
        "noise and the remaining misfit explain.",
        "A baseline and a profile can often trade a pedestal at no cost, which would leave the areas open.",
    ),
    "restore_feasibility": (
        "The best start is moved to the nearest point at which every constraint holds.",
        "ADMM leaves small gaps.",
    ),
    "check_surrogate": (
        f"If converging on the real objective gains over {LIMITS.unfaithful:.0%}, the search is "
        f"repeated: on cores {LIMITS.larger_core} times as long unless gaps were filled in, and then on the "
        "data itself. The best start so far stands unless it is beaten.",
        "Starts that agree on another problem confirm nothing.",
    ),
    "more_starts": (
        f"Until {LIMITS.confirming} starts agree on the best fit, more are run, up to "
        f"{LIMITS.most_starts} in all. That ends, as redrawing does, if the best runs out of iterations.",
        "A fit that few starts reach may not be the best. fit(starts=…) fixes the number.",
    ),
}
