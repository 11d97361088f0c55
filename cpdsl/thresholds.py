"""The numbers that decide what the search does, with their reasons. `cpdsl explain` quotes them.

An algorithm's own inner constants, such as ADMM's rounds, stay beside it. Shares of a cost are relative to
the best objective so far. `benchmarks/audit.py` draws sizes on both sides of each limit on cells.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Thresholds:
    # How many starts
    starts: int = 10  # in a round, unless the model says otherwise
    purest_starts: int = 5  # in a round where all are informed; two more if half pass through a relaxed fit
    most_starts: int = 50  # the bound on searching for confirmation
    confirming: int = 3  # starts at the best objective; two often share a false minimum
    same_cost: float = 1e-4  # loosely converged starts at one minimum differ by less
    same_profiles: float = 0.01  # the same, where the profiles of absent compounds follow the residuals
    exact: float = 1e-10  # of the data's sum of squares; costs that differ by less are rounding
    same_components: float = 0.98  # the congruence above which two starts count as one solution
    batch: int = 20  # starts that share their matrix products and their race; more cost memory

    # The surrogate
    small_cells: int = 8000  # below this a sweep's time is all overhead, and compression saves nothing
    small_masked_cells: int = 60_000  # below this the pilot fit costs more than imputing saves
    sparsest: float = 0.3  # with a lower share observed, an imputed copy says too little about the data
    growing_cells: float = 3e5  # from here a second compression is cheaper than a slow finish
    core_growth: int = 3  # in a mode whose weakest direction stands clear of what was left out
    larger_core: int = 6  # times the planned one, after that has proved unfaithful
    pilot_spares: int = 2  # components, so that the pilot has no local minimum to pass on
    pilot_tolerance: float = 1e-3
    pilot_sweeps: int = 20  # enough to fill gaps roughly
    pilot_cells: float = 6e4  # the pilot begins on rows that hold about this many
    pilot_misfit: float = 1.3  # the other rows may cost this much more, or else it goes on with all of them
    pilot_more_sweeps: int = 6  # with all of them
    disk_pilot_cells: float = 3e6  # of a tensor on disk, whose pilot never goes on
    unfaithful: float = 0.01  # a finish that gains more shows that the surrogate was another problem
    kept_components: float = 0.9  # a congruence; few counts move a component that far, and no farther

    # Descent
    loose: float = 1e-7  # the tolerance that ranks starts; only the best converge fully
    resting: int = 6  # sweeps, over which the pace of a start with a profile for each slice is measured
    ranked: float = 5e-4  # of the cost: a gain in those sweeps that no longer changes which start is the best
    tiring: int = 30  # sweeps; a finish that has run n times as long must gain n times as much
    untied: float = 3  # times that pace, where profiles only creep along the rotations that fit alike
    most_slack: float = 0.5  # with more, a swamp would pass for rest
    closing: int = 40  # sweeps, in which ever tighter copies close the gaps of ADMM
    unclosed: float = 2e-5  # a gap that is left after those may be costly to close
    floor_horizon: int = 200  # in place of race_horizon, since few such descents last longer
    patience: int = 2  # sweeps without progress before a start counts as converged
    unmixed: int = 3  # Gauss-Newton steps, with their sweeps; they begin if sweeps alone would take longer
    mixing_interval: int = 4  # sweeps, which mend what a step's linearisation has spoilt
    mixing_pace: float = 5  # the sweeps that one is worth, between such steps
    mixed: float = 10  # times the tolerance: the gain of a last Gauss-Newton step, which leaves far less
    diverged: float = 1e3  # times the cost of a model that is all zero
    race_margin: float = 1e-3  # a start this near the best is not stopped until its overtime
    joined: float = 5e-5  # a start that rests this near a converged one has reached the same minimum
    following: float = (
        0.02  # 1 − congruence with the best start, over that between its nearest two components
    )
    follow_every: int = 4  # sweeps; a look costs a fifth of one
    race_every: int = 10  # sweeps, over which a start's pace is measured
    adjourned_sweeps: int = 450  # a start near a true minimum has shown it by then
    adjourned_curves: int = 150  # the same with curves, which have few parameters
    race_horizon: int = 2000  # a start that needs more sweeps than this to catch up is stopped

    # Too high a rank
    spare: float = 0.01  # of what the most useful component explains; it must be idle as well
    creeping: float = (
        0.005  # of what a component gains from noise, in `race_every` sweeps; a tenth in the finish
    )
    opposed: float = -0.85  # the usual limit on the product of two components' cosines

    # Initialisers
    informed_share: float = 0.5  # of the starts; the rest stay random, since informed ones can all err alike
    algebraic_share: float = 0.3  # just enough to confirm a fit
    orthogonal_share: float = 0.4  # which leaves three in ten random
    orthogonal_sweeps: int = 2  # more would lead all of them to one place
    algebraic_cells: int = 60_000  # above this the SVDs of an uncompressed tensor cost more than they save
    relaxed_tolerance: float = 1e-5  # the relaxed fit only has to find the components
    relaxed_sweeps: int = 300
    bounded_sweeps: int = 600  # a relaxed fit that needs more under the constraints was no near answer
    warm_rounds: int = 40  # of moving a relaxed fit to the nearest feasible point
    absent: float = 1e-3  # of a component's mean squared score, below which a slice's profile is noise
    flipped: float = (
        0.35  # of the starting weights beside bounded factors, as the data say little of their sign
    )
    order_cells: float = 3e6  # in the variables of all trial orders together
    projections: int = 24  # draws of a parametric factor; three rate constants alone have six orders
    sign_draws: int = 4  # for each trial order, where signs matter too
    screening_sweeps: int = 3  # for each trial order or atom
    order_sweeps: int = 25  # for the finalists
    most_orders: int = 120  # all orders of five components
    finalists: int = 6  # of trial orders or atoms, which get more sweeps

    # Refiners
    redraws: int = 4  # each mends one component, and few starts have more than that wrong
    flips: int = 8  # rounds, each of which changes the sign of one score in any slice
    faint: float = 10  # times the cost; the same for direct fitting, whose starts are all informed
    idle_share: float = 0.1  # a component that explains less of the cost may be misspent
    cancelled: float = 0.01  # a component that explains less of its own size is cancelled by others
    regrouping_sweeps: int = 40  # for the other components to make do without the dropped one
    regrouping_tolerance: float = 1e-3
    dead: float = 1e-18  # of the data's sum of squares
    atom_rivals: float = 1.5  # times the best cost; one wrong atom seldom costs more
    atom_sweeps: int = 12  # for the finalists
    atom_searches: int = 4  # distinct minima whose atoms are swapped

    # Finishers
    rival_cost: float = 5e-3  # compression can misrank starts by about this much
    most_rivals: int = 3
    costly: float = 3e6  # multiplications in an MTTKRP, from which sweeps on the data are worth avoiding
    corrections: int = 25  # passes over the data, before plain sweeps take over
    correction_horizon: int = 10  # passes; a rival that needs more to catch up is given up
    corrected_sweeps: int = 100  # for each pass
    forcing: float = 3e-3  # the tolerance of those sweeps, over the last pass's error in the cost

    # Baselines
    baseline_sweeps: int = 30  # for a baseline to follow given components, which is a power iteration
    held_rounds: int = 4  # searches over the baseline of the best fit so far, until one leaves it as it is
    pedestal: float = 0.01  # of a profile's area; less is left where least squares put it
    levellings: int = 3  # without its pedestal a profile meets its bounds again, which can raise another

    # Noise that is estimated with the fit
    provisional: float = 1e-5  # the tolerance of the fit that only measures the noise
    settled: float = 0.02  # an estimate that changes by less is kept
    noise_rounds: int = 12
    moved: float = 0.2  # after a larger change the starts were judged by another objective
    most_searches: int = 3

    # Fits that are only judged, in the choice of a rank
    trial_starts: int = 3
    trial_tolerance: float = 1e-5
    trial_sweeps: int = 300
    grown: float = 1e-4  # the tolerance of one that starts from the rank before
    held_out_sweeps: int = 20  # from the fit to all cells
    held_out_rotations: int = 100  # the same for PARAFAC2, whose short steps forget hidden cells more slowly

    # The first search of a split half, and of each rank in a scan
    missed: float = 0.01  # the chance that none of its starts reaches its best fit
    compared: float = 1e-6  # its tolerance, which settles a congruence to about four decimals

    # Standard errors
    most_shared: int = 5000  # free numbers outside the longest mode: their matrices then take about 1.2 GB
    most_work: float = 5e12  # multiplications, some minutes of them
    unasked_work: float = 2e10  # about a second, for parameters without uncertainty(X)
    most_cells: int = 50_000_000  # of a tensor, of which `error_copies` are held
    error_copies: int = 12

    def why_too_large(self, shared: int, size: int, most_work: float = 0.0) -> str:
        """For `size` free numbers, of which `shared` lie outside the longest mode. Empty if it is not."""
        limit = min(self.most_shared, int(((most_work or self.most_work) / 4 / max(size, 1)) ** 0.5))
        reason = f"apart from the longest mode it has {shared:,} free numbers, and the limit is {limit:,}"
        return reason * (shared > limit)

    def core_length(self, rank: int) -> int:
        """Twice the rank leaves room for what the model lacks, and four more make the random sketch
        accurate.
        """
        return 2 * rank + 4

    def overtime(self, sweeps: int) -> int:
        """When even a near start must be seen to catch up, once another has converged in that many sweeps."""
        return 3 * sweeps + 50


LIMITS = Thresholds()
