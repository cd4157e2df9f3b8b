import numpy as np
import pytest
from helpers import grid_of

import lyamap
from lyamap.core.sky import ComovingFrame
from lyamap.survey.quasars import draw_quasars


def test_drawn_quasars_have_their_bias_and_fall_towards_matter():
    box = lyamap.Box(1e4, (2000, 1, 64))  # one copy of it holds the whole patch
    wave = np.sin(2 * np.pi * box.centres(0) / 100)[:, None, None] + np.zeros(64)
    matter = grid_of(1e4, dm_density=1 + 0.2 * wave, dm_velocity_z=300 + 0 * wave)
    frame = ComovingFrame(180, 30, 0.3, (-5e3, -5e3, 0))
    quasars = draw_quasars(matter, frame, 2, 1000, seed=1)
    x = frame.to_box(quasars.ra, quasars.dec, quasars.cosmological_redshift)[:, 0]
    smoothing = np.exp(-0.5 * (3 * 2 * np.pi / 100) ** 2)
    assert 2 * np.mean(np.sin(2 * np.pi * x / 100)) / 0.2 / smoothing == pytest.approx(
        3.5, rel=0.06
    )
    shift = (quasars.redshift - quasars.cosmological_redshift) / (1 + quasars.cosmological_redshift)
    assert shift * 299792.458 == pytest.approx(300, rel=1e-4)
