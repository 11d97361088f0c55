"""Models drawn from the language either fit, and tell the truth about it, or are refused in plain words."""

import numpy as np
import pytest
from generated_models import draw_model
from planted import sse

import cpdsl


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(150), 213, 553, 579, 652, 947, 1375, 1629])
def test_a_drawn_model_fits_or_is_refused(seed):
    text, data = draw_model(seed)
    try:
        result = cpdsl.parse(text).fit(data=data)
    except cpdsl.CpdslError as error:
        assert all(found.span and found.message for found in error.diagnostics)
        return
    assert np.isfinite(result.summary["objective"])
    assert not any(np.isinf(result[name].values).any() for name in result)
    broken = [entry["statement"] for entry in result.summary["constraints"] if not entry["holds"]]
    assert not broken or (seed in HARDLY_FEASIBLE and not result.ok)
    if "|" not in text:
        fitted = sum(map(sse, data["X"], result.reconstruct("X")))
        assert result.summary["tensors"]["X"]["sse"] == pytest.approx(fitted, rel=1e-6)


# Statements that nothing, or next to nothing, can meet together. The result must say that they fail.
HARDLY_FEASIBLE = {11, 17, 51, 117}
